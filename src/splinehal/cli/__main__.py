"""Runs the command as `python -m splinehal.cli`."""

from splinehal.cli import main

raise SystemExit(main())
