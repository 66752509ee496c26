"""This checkout against another version of gpuaug: `python -m benchmarks.against`."""
