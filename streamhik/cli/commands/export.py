"""`streamhik export`."""

import click

from streamhik.cli.common import Result, output_options, threads_option
from streamhik.cli.reading_options import label_option, layer_option


@click.command()
@click.argument("store")
@click.argument("file")
@label_option
@layer_option
@click.option("--overwrite", is_flag=True, help="Replace FILE, once the new one is whole.")
@threads_option
@output_options
def export(
    store: str,
    file: str,
    label: str | None,
    layer: str | None,
    overwrite: bool,
    threads: int | None,
) -> Result:
    """Write STORE as LIBSVM text that converts back to the same store.

    FILE is compressed if it ends in .gz, .bz2, .xz or .zst; - is standard output.
    """
    from streamhik.data.export import export
    from streamhik.data.store.reader import open_store

    opened = open_store(store, label=label, layer=layer)
    export(opened, file, overwrite=overwrite, n_jobs=threads)
    rows = opened.shape[0]
    return Result({"rows": rows}, f"{file}: {rows:,} rows", output=file)
