"""Paths, compression and archives; files and folders that are whole or absent."""
