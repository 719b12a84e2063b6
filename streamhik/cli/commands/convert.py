"""`streamhik convert`."""

from typing import Any

import click

from streamhik.cli.common import Result, job_options
from streamhik.cli.reading_options import reading_options


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.argument("store")
@reading_options
@click.option("--overwrite", is_flag=True, help="Replace STORE, once the new one is whole.")
@job_options
def convert(inputs: tuple[str, ...], store: str, threads: int | None, **flags: Any) -> Result:
    """Convert LIBSVM text, a table or AnnData to a store.

    Each INPUT is a file, a glob or a URL, plain or ending in .gz, .bz2, .xz or .zst; - is standard
    input. STORE is a new folder or an s3:// URL.
    """
    from streamhik.data.convert import convert

    made = convert(inputs, store, n_jobs=threads, **flags)
    rows, features = made.shape
    columns = made.schema.columns
    width = "hashed" if columns and columns.hashed else f"{features:,}"
    text = f"{store}: {rows:,} rows, {width} features, {made.nnz:,} non-zeros"
    return Result({"rows": rows, "features": features, "nnz": made.nnz}, text)
