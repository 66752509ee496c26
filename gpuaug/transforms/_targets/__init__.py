"""Moves a batch's targets along its plan."""
