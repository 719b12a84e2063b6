"""Encoded rows within a budget: in memory, or in shuffled blocks on scratch disk."""
