"""`python -m gpuaug.bench`. Its flags are public; what these modules hold may change in any release."""
