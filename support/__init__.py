"""Helpers that the drivers and the tests share."""
