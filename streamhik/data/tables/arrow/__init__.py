"""Conversions that need Arrow, which is optional, and so are imported only where they are used."""
