"""`splinehal effect rule`: the optimal treatment rule and the mean outcome under it."""

import pandas as pd

from splinehal import causal
from splinehal.cli.commands.effect.base import EffectCommand


def estimate_rule(
    command: EffectCommand, modifier_arguments: list[str] | None, better: str
) -> None:
    rule = command.run_estimator(
        causal.optimal_rule,
        modifiers=command.parse_modifiers(modifier_arguments),
        better=better,
        **command.confint_params,
    )
    used_data = command.data.loc[rule.propensity.index]
    table = pd.DataFrame({"treatment": rule.predict(used_data)}, used_data.index, dtype=object)
    # Dropped rows become empty rows, so that the table stays aligned with the file.
    table = table.reindex(command.data.index)
    blocks = [f"The rule takes a {better} outcome as better."]
    command.write_outputs(rule, rule.observation_counts, table, extra_blocks=blocks)
