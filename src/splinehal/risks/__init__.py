"""Convex risks of an unknown function."""
