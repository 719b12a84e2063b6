"""From calibrated kernels to a classifier or to tags."""
