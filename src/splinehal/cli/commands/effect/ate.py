"""`splinehal effect ate`: the average effect of each level of a treatment."""

from splinehal import causal
from splinehal.cli.commands.effect.base import EffectCommand


def estimate_ate(
    command: EffectCommand, reference: str | None, estimand: str, scale: str, method: str
) -> None:
    """Run `causal.ate` with the flags of `command`, and write its summary and output files."""
    effect = command.run_estimator(
        causal.ate,
        reference=command.parse_treatment_level(reference),
        estimand=estimand,
        scale=scale,
        method=method,
        **command.confint_params,
    )
    command.write_outputs(effect, effect.observation_counts, effect.table)
