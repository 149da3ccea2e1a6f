"""Rewrites of traced programs for XLA's CPU backend. They change at most the rounding."""
