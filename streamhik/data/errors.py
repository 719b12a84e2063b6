"""Programs import the error from here."""

from streamhik.runtime.errors import StreamhikError

__all__ = ["StreamhikError"]
