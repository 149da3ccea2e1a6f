"""Global least squares, and the uncertainty of the parameters that it finds."""
