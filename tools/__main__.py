"""Measure streamhik, and write the generated parts of its docs."""

import click

from tools.benchmarks.command import benchmark
from tools.corpora.command import corpora
from tools.reference import reference
from tools.studies.command import study

main = click.Group(commands=[benchmark, corpora, reference, study], help=__doc__)

if __name__ == "__main__":
    main()
