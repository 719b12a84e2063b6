"""Several views of the same rows: opening them, and checking new ones against them."""
