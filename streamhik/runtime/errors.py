"""The error that users can act on."""


class StreamhikError(ValueError):
    """Bad input, options or files. The message is one line that names the cause."""


def missing_extra(extra: str, purpose: str) -> StreamhikError:
    return StreamhikError(f'{purpose} needs an extra: pip install "streamhik[{extra}]"')
