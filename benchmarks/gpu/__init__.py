"""The GPU check, and the bundle that lets it run on a machine without a network. See docs/gpu-check.md."""
