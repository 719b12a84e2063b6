"""Trains a tree of labels: clusters the labels, and solves each node on its own rows."""
