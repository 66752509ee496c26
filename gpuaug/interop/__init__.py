"""Other libraries' chains, datasets and launchers. None is imported unless the user's program has done so."""
