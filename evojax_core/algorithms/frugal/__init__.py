"""Searches that spend arithmetic to save evaluations, for functions that are dear to call."""
