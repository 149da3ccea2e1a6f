"""The loop, its stop rules, and the drivers that tile it."""
