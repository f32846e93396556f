"""Writes messages, tables and results to the terminal and to files."""
