"""The signature and the help of each `effect` command, with lazy imports as in `cli.app`."""

from pathlib import Path

from cyclopts import App

from splinehal.cli.options.common import DialectOptions, InputPath, SignedArguments
from splinehal.cli.options.effect import EffectOptions, ResultOptions

effect_app = App(name="effect", help="Estimate the effect of a treatment, with intervals.")

_DEFAULT_DIALECT = DialectOptions()
_DEFAULT_RESULT = ResultOptions()


@effect_app.command(name="ate")
def run_ate(
    file: InputPath,
    /,
    *,
    study: EffectOptions,
    estimand: str = "ate",
    reference: str | None = None,
    scale: str = "difference",
    method: str = "targeted",
    result: ResultOptions = _DEFAULT_RESULT,
    dialect: DialectOptions = _DEFAULT_DIALECT,
) -> None:
    """The average effect of each level of a treatment against a reference level.

    Parameters
    ----------
    file
        A table with a header, or - for standard input.
    estimand
        ate for all rows, att for the treated, or atc for those at the reference.
    reference
        The level to compare with. By default the first in sorted order.
    scale
        difference, ratio or odds_ratio.
    method
        targeted or plug-in.
    """
    from splinehal.cli.commands.effect.ate import estimate_ate
    from splinehal.cli.commands.effect.base import EffectCommand

    command = EffectCommand(file, dialect, study, result)
    estimate_ate(command, reference, estimand, scale, method)


@effect_app.command(name="dose-response")
def run_dose_response(
    file: InputPath,
    /,
    *,
    study: EffectOptions,
    at: SignedArguments = None,
    reference: float | None = None,
    scale: str = "difference",
    result: ResultOptions = _DEFAULT_RESULT,
    dialect: DialectOptions = _DEFAULT_DIALECT,
) -> None:
    """The mean outcome at each dose of a continuous treatment, and its slope.

    Parameters
    ----------
    file
        A table with a header, or - for standard input.
    at
        The doses, such as 0,2.5,5. By default 25 across the data.
    reference
        A dose to compare the others with.
    scale
        difference, ratio or odds_ratio, with --reference.
    """
    from splinehal.cli.commands.effect.base import EffectCommand
    from splinehal.cli.commands.effect.dose_response import estimate_dose_response

    command = EffectCommand(file, dialect, study, result)
    estimate_dose_response(command, at, reference, scale)


@effect_app.command(name="cate")
def run_cate(
    file: InputPath,
    /,
    *,
    study: EffectOptions,
    modifiers: list[str] | None = None,
    treated: str | None = None,
    reference: str | None = None,
    model: Path | None = None,
    result: ResultOptions = _DEFAULT_RESULT,
    dialect: DialectOptions = _DEFAULT_DIALECT,
) -> None:
    """The effect as a function of some covariates.

    Parameters
    ----------
    file
        A table with a header, or - for standard input.
    modifiers
        The covariates that the effect may depend on. By default all of them.
    treated
        Among more than two levels, the one whose effect is estimated.
    reference
        The level to compare with. By default the first in sorted order.
    model
        Where to save the model, for splinehal predict.
    """
    from splinehal.cli.commands.effect.base import EffectCommand
    from splinehal.cli.commands.effect.cate import estimate_cate

    command = EffectCommand(file, dialect, study, result, model)
    estimate_cate(command, modifiers, treated, reference)


@effect_app.command(name="rule")
def run_rule(
    file: InputPath,
    /,
    *,
    study: EffectOptions,
    modifiers: list[str] | None = None,
    better: str = "higher",
    result: ResultOptions = _DEFAULT_RESULT,
    dialect: DialectOptions = _DEFAULT_DIALECT,
) -> None:
    """The best treatment for each row, and the mean outcome under that rule.

    Parameters
    ----------
    file
        A table with a header, or - for standard input.
    modifiers
        The covariates that the rule may use. By default all of them.
    better
        higher or lower: which outcomes are preferred.
    """
    from splinehal.cli.commands.effect.base import EffectCommand
    from splinehal.cli.commands.effect.rule import estimate_rule

    command = EffectCommand(file, dialect, study, result)
    estimate_rule(command, modifiers, better)
