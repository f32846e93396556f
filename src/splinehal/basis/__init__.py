"""Spline terms, their design operators, and the score scan over a dictionary of terms."""
