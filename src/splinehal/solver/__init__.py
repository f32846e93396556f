"""Minimization of a risk over a dictionary or over fixed terms."""
