"""Repeat the papers' studies, and write the tables and plots of the docs."""

import click

from tools.harness import publish

PARTS = ("cost", "levels", "peers", "table4", "flowers", "tags")


@click.command(help=f"{__doc__}\n\nThe PARTS, all by default: {', '.join(PARTS)}.")
@click.argument("parts", nargs=-1, type=click.Choice(PARTS), metavar="[PARTS]...")
@click.option("--smoke", is_flag=True, help="Use a twentieth of the work, and publish nothing.")
def study(parts: tuple[str, ...], smoke: bool) -> None:
    from tools.studies import calibration, icd  # they need LIBLINEAR, and other commands do not

    for part in parts or PARTS:
        if part in calibration.PARTS:
            markdown = calibration.PARTS[part](0.05 if smoke else 1)
        else:
            markdown = icd.main(part, smoke)
        print(markdown, flush=True)
        if not smoke:
            publish("studies.md", part, markdown)
