"""Folds, cross-validation and the super learner."""
