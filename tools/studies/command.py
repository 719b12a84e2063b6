"""Repeat the papers' studies, and write the tables and plots of the docs."""

import click

from tools.harness import publish

PAGES = {
    **dict.fromkeys(["cost", "levels", "peers"], "studies.md"),
    **dict.fromkeys(["table4", "flowers", "tags"], "calibration-results.md"),
}


@click.command(help=f"{__doc__}\n\nThe PARTS, all by default: {', '.join(PAGES)}.")
@click.argument("parts", nargs=-1, type=click.Choice(list(PAGES)), metavar="[PARTS]...")
@click.option("--smoke", is_flag=True, help="Use a twentieth of the work, and publish nothing.")
def study(parts: tuple[str, ...], smoke: bool) -> None:
    from tools.studies import calibration, icd  # they need LIBLINEAR, and other commands do not

    for part in parts or PAGES:
        if part in calibration.PARTS:
            markdown = calibration.PARTS[part](0.05 if smoke else 1)
        else:
            markdown = icd.main(part, smoke)
        print(markdown, flush=True)
        if not smoke:
            publish(PAGES[part], part, markdown)
