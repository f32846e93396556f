"""Fragments that the error messages of this package have in common."""

from splinehal.exceptions import Fragment, Parameter


def make_subject(name: str) -> Fragment:
    """Return the fragment for `name` in a message: a `Parameter` if it names an argument."""
    return Parameter(name) if name.isidentifier() else name
