"""Compares isograd with eager attention on transformers' own model types, tiny and random."""
