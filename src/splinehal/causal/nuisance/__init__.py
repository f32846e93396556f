"""Nuisance models of the outcome, the treatment, missingness and censoring."""
