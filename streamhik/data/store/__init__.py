"""Our Zarr store."""

from streamhik.data.store.reader import open_store

__all__ = ["open_store"]
