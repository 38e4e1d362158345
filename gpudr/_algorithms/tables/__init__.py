"""Precomputed distances, as people hold them and tools write them."""
