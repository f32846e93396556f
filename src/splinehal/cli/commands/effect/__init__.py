"""The subcommands of `splinehal effect`."""
