"""The groups of options that commands share. A group's docstring is the help of its flags.

The help imports this package, so it must not import pandas, numba or scikit-learn.
"""
