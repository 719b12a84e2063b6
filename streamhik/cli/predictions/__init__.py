"""What `predict` writes, in each format, and what it says."""
