"""The immutable result of a fit, and the functions that evaluate it."""
