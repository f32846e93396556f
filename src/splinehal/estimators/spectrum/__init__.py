"""The spectral density of a time series."""
