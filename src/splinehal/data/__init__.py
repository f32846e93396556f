"""Conversion of tables, outcomes and formulas to validated arrays."""
