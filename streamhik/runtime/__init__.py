"""How work runs: threads or Dask, the memory budget, progress and the compiler's helpers."""
