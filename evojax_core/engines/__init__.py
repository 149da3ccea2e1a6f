"""What advances runs: the compiled engine, the engine for `host` functions, and their devices."""
