"""Distances between all pairs: of points under a metric, or from a precomputed table."""
