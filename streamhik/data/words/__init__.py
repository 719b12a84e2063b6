"""Text and categories as hashes."""
