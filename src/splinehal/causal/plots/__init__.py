"""Plots of treatment effects and of their diagnostics."""
