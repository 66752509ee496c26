"""Fast forms of the effects for a CPU. Each is a module, compiled when first used, with two functions.

`prepare(effect, size)` gives a table of 32-bit numbers with a row for each image, and the floats of scratch
space that any image needs. `apply(image, numbers, scratch)` is the kernel for one image.
"""
