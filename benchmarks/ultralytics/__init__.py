"""Our trainers for Ultralytics against its own."""
