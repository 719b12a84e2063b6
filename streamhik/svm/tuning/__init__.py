"""Choosing options by cross-validation on a sample of the training rows."""
