"""Files: saved states, results, and the folders that sweeps resume from."""
