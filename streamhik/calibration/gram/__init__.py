"""From views of rows to the blocks of a Gram matrix that is never held."""

from streamhik.calibration.gram.lazy import gram

__all__ = ["gram"]
