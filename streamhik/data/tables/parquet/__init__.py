"""Parquet files, and Arrow's tables in memory."""
