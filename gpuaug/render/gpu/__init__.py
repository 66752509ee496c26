"""The Triton kernels. A stage is one upload and one launch, or for CLAHE two, whatever its images."""
