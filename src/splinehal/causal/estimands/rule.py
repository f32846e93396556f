"""The optimal individualized treatment rule, and the mean outcome under it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from splinehal.causal.estimands.policy import Policy
from splinehal.causal.labels import EstimandSpec
from splinehal.causal.nuisance.crossfit import run_in_parallel
from splinehal.causal.nuisance.tasks import LearningTask, ignore_data_warnings
from splinehal.causal.results import Effect
from splinehal.causal.study.modifiers import read_modifiers
from splinehal.causal.study.options import insert_shared_docs
from splinehal.causal.summary import build_means_block
from splinehal.causal.tables import apply_poisson_limits, build_diagnostics, build_interval_table
from splinehal.causal.targeting.discrete import DiscreteProblem
from splinehal.causal.targeting.responses import get_single_response
from splinehal.display.summary import Table
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.tables import concat_label_columns
from splinehal.selection.settings import check_option
from splinehal.utils.progress import report_progress


@dataclass(frozen=True, repr=False, eq=False)
class Rule(Effect):
    """An estimated treatment rule with its value and diagnostics, as returned by `optimal_rule`.

    It also has the other attributes of `Effect`, and the same kinds of `plot`.

    Attributes
    ----------
    table : DataFrame
        The value of the rule, which is the mean outcome under it, followed by its gain over
        assigning each level to all rows. The columns are `quantity`, `estimate`, `std_error`,
        `conf_low` and `conf_high`.
    means : DataFrame
        The mean outcome under each level, and the `share` of the rows to which the rule assigns it.
    policy : Policy
        The fitted effect models that `predict` applies.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from splinehal.causal import optimal_rule
    >>> data = pd.DataFrame({"age": np.linspace(20, 80, 100), "drug": ["new", "old"] * 50})
    >>> data["score"] = (data["drug"] == "new") * (50 - data["age"])
    >>> rule = optimal_rule(data, "score", "drug", ["age"], treatment_model=0.5)
    >>> rule.table["quantity"].tolist()
    ['value', 'gain over new', 'gain over old']
    """

    policy: Policy

    def predict(self, data: Any) -> np.ndarray:
        """Return the treatment that the rule assigns to each row.

        Parameters
        ----------
        data : DataFrame or array-like of shape (n_rows, n_modifiers)
            A table with the modifiers. Other columns of a frame are ignored.

        Returns
        -------
        ndarray of shape (n_rows,)
            The level of the treatment for each row.

        Warns
        -----
        DataWarning
            For a level or a missing value that training did not have. The effect is then averaged
            over the training values, unless `effect_model` has ``handle_unknown="error"``.
        """
        return self.policy.predict(data)

    def _build_estimate_blocks(self, response_name: str) -> Iterator[Table]:
        title = (
            f"Mean of {response_name} under the rule, and its gains, {self.question.interval_label}"
        )
        yield Table(title, self.table)
        yield build_means_block(self.means, response_name)


@insert_shared_docs
def optimal_rule(
    data: Any,
    outcome: str,
    treatment: str,
    covariates: Any,
    *,
    modifiers: Any = None,
    better: str = "higher",
    effect_model: Any = None,
    level: float = 0.95,
    simultaneous: bool = False,
    **options: Any,
) -> Rule:
    """Learn the rule that assigns each row the treatment with the best mean outcome.

    The value of the rule is cross-fitted: each fold follows a rule that was learned without it, so
    selection does not inflate the estimate.

    Parameters
    ----------
    {study_parameters}
    modifiers : str or list of str, default=None
        The covariates that the rule may use. None is all except identifiers.
    better : {"higher", "lower"}, default="higher"
        Whether the rule maximizes or minimizes the mean outcome.
    effect_model : regressor, default=None
        A scikit-learn regressor of each level's effect against the first. None is a fast HAL.
    {confidence_parameters}
    **options
        The keywords under Other Parameters.

    Returns
    -------
    Rule
        The rule, its value, its gain over each constant treatment, and the diagnostics.

    Other Parameters
    ----------------
    {study_options}

    Warns
    -----
    OverlapWarning
        If more than 5% of the rows violate positivity for some level.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from splinehal.causal import optimal_rule
    >>> rng = np.random.default_rng(0)
    >>> data = pd.DataFrame({"age": rng.uniform(20, 80, 300), "drug": rng.random(300) < 0.5})
    >>> data["score"] = data["drug"] * (50 - data["age"]) / 10 + rng.normal(size=300)
    >>> rule = optimal_rule(data, "score", "drug", ["age"], treatment_model=0.5)
    >>> rule.predict(pd.DataFrame({"age": [30, 70]})).tolist()
    [True, False]
    """
    confidence = ConfidenceSpec(level, simultaneous)
    check_option("better", better, ("higher", "lower"))
    problem = DiscreteProblem.from_arguments(data, outcome, treatment, covariates, options)
    study = problem.study
    levels = problem.treatment.levels
    X = study.frame[read_modifiers(study, modifiers)]
    response = get_single_response(problem.responses)
    (fit,) = problem.fit_targeted()

    pseudo_effects = fit.pseudo_outcomes[1:] - fit.pseudo_outcomes[0]
    if better == "lower":
        pseudo_effects = -pseudo_effects
    policy, out_of_fold_arms = _cross_fit_policy(problem, X, pseudo_effects, effect_model)

    rule_coefficients = (out_of_fold_arms == np.arange(len(levels))[:, None]).astype(float)
    arm_coefficients = np.eye(len(levels))[..., None]
    gain_coefficients = rule_coefficients - arm_coefficients
    estimates = fit.compute_contrasts(np.concatenate([rule_coefficients[None], gain_coefficients]))
    labels = pd.DataFrame({"quantity": ["value", *(f"gain over {name}" for name in levels)]})
    table = build_interval_table(labels, estimates, study, confidence)

    arm_estimates = fit.compute_contrasts(arm_coefficients)
    means = build_interval_table(pd.DataFrame(index=levels), arm_estimates, study, confidence)
    means = apply_poisson_limits(means, fit, confidence)
    means["share"] = np.bincount(policy.select_arms(X), study.normalized_weights, len(levels))
    return Rule(
        table=pd.concat([response.clip_means(table[:1]), response.clip_differences(table[1:])]),
        means=concat_label_columns(
            pd.DataFrame({study.treatment: levels}), response.clip_means(means)
        ),
        influence=study.row_map.average_by_input_row(estimates.influence),
        policy=policy,
        question=EstimandSpec(level, simultaneous, survival_target=study.options.survival_target),
        **build_diagnostics(fit.overlap, levels, problem.propensities),
    )


@ignore_data_warnings()
def _cross_fit_policy(
    problem: DiscreteProblem, X: pd.DataFrame, pseudo_effects: np.ndarray, model: Any
) -> tuple[Policy, np.ndarray]:
    """Return the policy learned from all rows, and each row's arm under its fold's policy.

    `pseudo_effects` has shape (n_arms - 1, n_rows).
    """
    report_progress("Learning the rule", finished=True)
    study = problem.study
    tasks = [LearningTask(study, "effect_model", X, y, "gaussian") for y in pseudo_effects]
    if model is None:
        model = tasks[0].create_default_model()
    train_masks = [np.ones(study.n_rows, bool), *~study.test_masks]
    calls = (
        partial(Policy.from_tasks, tasks, model, is_train, problem.treatment.levels)
        for is_train in train_masks
    )
    policy, *fold_policies = run_in_parallel(calls, study.options.n_jobs)
    out_of_fold_arms = np.empty(study.n_rows, int)
    for is_test, fold_policy in zip(study.test_masks, fold_policies, strict=True):
        out_of_fold_arms[is_test] = fold_policy.select_arms(X[is_test])
    return policy, out_of_fold_arms
