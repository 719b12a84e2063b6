"""CSV, Parquet and data frames: columns of numbers, dates and words."""
