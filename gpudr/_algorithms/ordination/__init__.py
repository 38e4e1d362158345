"""The steps after a map: aligning it with another, and fitting variables to it."""
