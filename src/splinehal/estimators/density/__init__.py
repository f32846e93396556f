"""Joint and conditional densities."""
