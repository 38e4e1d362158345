"""Scaling by stress, metric and non-metric."""
