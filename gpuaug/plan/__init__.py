"""What to draw, as plain data. Nothing here knows pixels or devices."""
