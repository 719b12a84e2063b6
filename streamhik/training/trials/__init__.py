"""What held-out rows of the sample decide, by rough fits to it."""
