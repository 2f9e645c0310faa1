"""Sums over blocks and independent jobs, on threads or on Dask."""
