"""Pytrees, random numbers, spaces, ranking and the ask/tell transition."""
