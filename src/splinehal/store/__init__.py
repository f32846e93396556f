"""Model files: the versioned schema, its migrations, and the npz container."""
