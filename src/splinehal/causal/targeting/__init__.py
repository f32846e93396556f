"""Doubly robust estimators that turn nuisance predictions into estimates with influence curves."""
