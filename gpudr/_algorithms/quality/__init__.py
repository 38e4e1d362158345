"""Measures of how well an embedding keeps its data."""
