"""Text and Zarr to blocks of CSR rows, and the ways to map over them. No learning here."""
