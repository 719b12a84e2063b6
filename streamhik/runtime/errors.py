"""The error that users can act on."""


class StreamhikError(ValueError):
    """Bad input, options or files. The message is one line that names the cause."""
