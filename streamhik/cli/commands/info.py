"""`streamhik info`."""

import click

from streamhik.cli.common import Result, aligned, output_options, threads_option
from streamhik.runtime.errors import StreamhikError

_LONGEST_LIST = 20


@click.command()
@click.argument("path")
@click.option("--verify", is_flag=True, help="Read all of it, and check every checksum and id.")
@threads_option
@output_options
def info(path: str, verify: bool, threads: int | None) -> Result:
    """Describe the store, model or calibration at PATH."""
    fields = _describe(path, verify, threads)
    text = aligned([(name, _shown(value)) for name, value in fields.items()])
    return Result(fields, text, is_answer=True)


def _describe(path: str, verify: bool, threads: int | None) -> dict[str, object]:
    """Load what is at `path`, and describe it. Loading checks all but a store in full."""
    from streamhik.files.archive import STORE_KINDS, kind_of
    from streamhik.files.paths import absolute, filesystem

    kind = kind_of(path)
    fs, inner = filesystem(absolute(path))
    if kind == "model":
        from streamhik.models.model_file import read_model

        fields = read_model(path, room=1 << 28).describe()
    elif kind == "calibration":
        from streamhik.calibration.learning import calibration_file as files

        fields = files.fields(files.load(path))
    elif kind == "summary":
        from streamhik.calibration.matching.summary import Summary

        fields = Summary.load(path).describe()
    elif kind not in STORE_KINDS and fs.isfile(inner):
        raise StreamhikError(
            f"{path} is not a store, a model or a calibration; if it is text or a table,"
            " `streamhik convert` makes a store of it"
        )
    elif kind is None and not fs.exists(inner):
        raise StreamhikError(f"{path}: no such file or store")
    else:
        from streamhik.data.store.reader import open_store

        store = open_store(path)  # which says what is wrong with a folder that is not one
        if verify:
            store.verify(n_jobs=threads)
        fields = store.describe()
    return {"kind": kind, **fields, **({"verified": True} if verify else {})}


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        more = f", ... ({len(value):,} in all)" if len(value) > _LONGEST_LIST else ""
        return ", ".join(map(_shown, value[:_LONGEST_LIST])) + more or "none"
    if isinstance(value, dict):
        return _shown([f"{_shown(key)}={_shown(each)}" for key, each in value.items()])
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "none"}[value]
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 2**53 else f"{value:.6g}"
    return str(value) if str(value).isprintable() else repr(value)
