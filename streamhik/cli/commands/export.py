"""`streamhik export`."""

import click

from streamhik.cli.common import Result, output_options, threads_option
from streamhik.cli.reading_options import label_option, layer_option


@click.command()
@click.argument("path", metavar="MODEL|STORE")
@click.argument("file")
@label_option
@layer_option
@click.option("--overwrite", is_flag=True, help="Replace FILE, once the new one is whole.")
@threads_option
@output_options
def export(
    path: str,
    file: str,
    label: str | None,
    layer: str | None,
    overwrite: bool,
    threads: int | None,
) -> Result:
    """Write MODEL as FILE.sql or FILE.onnx, or STORE as LIBSVM text.

    The SQL is one SELECT over a table called input, for DuckDB or SQLite.

    A store's text converts back to the same store. It is compressed if FILE
    ends in .gz, .bz2, .xz or .zst; - is standard output.
    """
    from streamhik.files.archive import kind_of

    if file.lower().endswith((".sql", ".onnx")) or kind_of(path) == "model":
        from streamhik.models.export import export_model
        from streamhik.models.model_file import read_model

        if (label, layer, threads) != (None, None, None):
            raise click.UsageError("--label, --layer and --threads are for a store, not a model")
        model = read_model(path)
        export_model(model, file, overwrite, [path])
        features = len(model.terms().features)
        return Result({"features": features}, f"{file}: {features:,} features", output=file)

    from streamhik.data.export import export
    from streamhik.data.store.reader import open_store

    opened = open_store(path, label=label, layer=layer)
    export(opened, file, overwrite=overwrite, n_jobs=threads)
    rows = opened.shape[0]
    return Result({"rows": rows}, f"{file}: {rows:,} rows", output=file)
