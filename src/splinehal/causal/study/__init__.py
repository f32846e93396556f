"""Validated inputs: the options, the rows, the treatment and the outcome. Nothing is fitted."""
