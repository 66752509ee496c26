"""Takes over a dataset that we do not know, by running its `__getitem__` with its chains recorded.

Start reading at `recorder.py`.
"""
