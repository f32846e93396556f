"""A reader for each file format. Each returns the same `Fields` of strings."""
