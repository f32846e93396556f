"""Dictionaries of terms and their score scan."""
