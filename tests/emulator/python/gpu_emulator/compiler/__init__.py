"""From PTX to C."""
