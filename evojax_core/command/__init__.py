"""TOML configs and the `evojax-core` command."""
