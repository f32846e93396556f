"""Stagewise fitting of many weak terms, which regression trees propose."""
