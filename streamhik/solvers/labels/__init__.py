"""What rows have beside their cells, and the problems that follow from it."""
