"""Reads files into tables of strings, and parses their columns into typed values."""
