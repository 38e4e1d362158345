"""The loops over coordinates and tables."""
