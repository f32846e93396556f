"""Summaries, charts and text formatting that do not depend on the model family."""
