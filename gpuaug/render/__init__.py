"""A program and its source images become a batch. Kornia, Triton and Numba draw the same picture."""
