"""Measures, comparisons, tables and plots."""
