"""The Kornia renderer: batch-wise tensor operations, on any device, differentiable in the image."""
