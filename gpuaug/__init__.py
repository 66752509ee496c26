"""Decode and augment whole batches of images, with their boxes, on the GPU."""
