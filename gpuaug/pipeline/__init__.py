"""The stages of a batch, for the loader and for a transform called alone. Start at `flow.py`."""
