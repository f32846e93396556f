"""Hazards of event times, and the curves that follow from them."""
