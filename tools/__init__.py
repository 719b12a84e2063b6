"""Benchmarks, studies and their corpora. Run each as `python -m tools.NAME`."""
