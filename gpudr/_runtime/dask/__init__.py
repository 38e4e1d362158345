"""Dask arrays as input, and passes on a Dask cluster."""
