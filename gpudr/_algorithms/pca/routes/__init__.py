"""The ways to find principal axes, one in each module. `select` chooses among them."""
