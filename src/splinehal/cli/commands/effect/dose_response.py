"""`splinehal effect dose-response`: the mean outcome at each dose of a continuous treatment."""

from splinehal import causal
from splinehal.cli.commands.effect.base import EffectCommand
from splinehal.cli.options.parsers import parse_numbers


def estimate_dose_response(
    command: EffectCommand, dose_arguments: list[str] | None, reference: float | None, scale: str
) -> None:
    doses = None if dose_arguments is None else parse_numbers("at", dose_arguments)
    curve = command.run_estimator(
        causal.dose_response, at=doses, reference=reference, scale=scale, **command.confint_params
    )
    command.write_outputs(curve, curve.observation_counts, curve.table)
