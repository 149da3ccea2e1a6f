"""Rewrites of traced programs for XLA's CPU backend. They change speed, and at most the rounding."""
