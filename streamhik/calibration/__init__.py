"""Gram blocks, their summaries, histogram matching and the combination of kernels."""
