"""Parameters in, fitted attributes out. The mathematics is in `_algorithms`."""
