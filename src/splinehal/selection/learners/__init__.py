"""The kinds of candidate that the search can cross-validate and fit."""
