"""LIBSVM text."""
