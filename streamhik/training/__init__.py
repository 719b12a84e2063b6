"""The steps of a fit, which `train` takes in turn."""
