"""`summarize`."""

from streamhik.calibration.matching.tallies import summarize

__all__ = ["summarize"]
