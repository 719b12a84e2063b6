"""`streamhik convert`."""

import click

from streamhik.cli.common import Result, cluster_options, output_options, threads_option


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.argument("store")
@click.option("--multilabel", is_flag=True, help="Rows have any number of labels, as in 0,4.")
@click.option("--label", metavar="COLUMN", help="An AnnData input's column of labels, in obs.")
@click.option("--overwrite", is_flag=True, help="Replace STORE, once the new one is whole.")
@threads_option
@output_options
@cluster_options
def convert(
    inputs: tuple[str, ...],
    store: str,
    multilabel: bool,
    label: str | None,
    overwrite: bool,
    threads: int | None,
) -> Result:
    """Convert LIBSVM text to a store.

    Each INPUT is a file, a glob or a URL, plain or ending in .gz, .bz2, .xz or .zst; - is standard
    input. STORE is a new folder or an s3:// URL.
    """
    from streamhik.data.convert import convert

    made = convert(
        inputs, store, multilabel=multilabel, overwrite=overwrite, label=label, n_jobs=threads
    )
    rows, features = made.shape
    text = f"{store}: {rows:,} rows, {features:,} features, {made.nnz:,} non-zeros"
    return Result({"rows": rows, "features": features, "nnz": made.nnz}, text)
