"""Other libraries' datasets and launchers. None of them is imported unless the user's program has done so."""
