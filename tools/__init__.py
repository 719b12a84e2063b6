"""What develops and measures streamhik. `python -m tools --help` lists it."""
