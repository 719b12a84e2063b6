"""Our Zarr store."""
