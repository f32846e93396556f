"""General-purpose helpers that contain no statistics."""
