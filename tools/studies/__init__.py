"""Accuracy: the experiments of the two papers, repeated."""
