"""A trained model: its tables, its file, and how it scores rows."""
