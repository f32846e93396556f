"""The `splinehal` command."""

from splinehal.cli.entry_point import main

__all__ = ["main"]
