"""File access: atomic writes, locks, manifests, Zarr arrays and tables."""
