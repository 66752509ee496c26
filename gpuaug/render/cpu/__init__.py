"""The fused renderer for CPUs: Numba kernels that finish an image row by row, within the L1 cache."""
