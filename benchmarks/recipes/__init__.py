"""Recipes that people train with: the library that each was written for, against gpuaug."""
