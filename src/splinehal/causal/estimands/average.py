"""The average effect of a discrete treatment."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from splinehal.causal.labels import EstimandSpec
from splinehal.causal.nuisance.outcome import create_outcome_task
from splinehal.causal.nuisance.tasks import ignore_data_warnings
from splinehal.causal.results import Effect
from splinehal.causal.study.options import insert_shared_docs
from splinehal.causal.study.responses import Response
from splinehal.causal.study.treatments import Treatment
from splinehal.causal.tables import apply_poisson_limits, build_diagnostics, build_interval_table
from splinehal.causal.targeting.discrete import DiscreteProblem
from splinehal.causal.targeting.estimates import Estimates
from splinehal.causal.targeting.scales import ContrastScale
from splinehal.causal.targeting.survival_projection import (
    project_restricted_means,
    project_survival,
)
from splinehal.causal.targeting.tmle import TargetedFit
from splinehal.estimators.regression.base import MeanEstimator
from splinehal.estimators.regression.regressor import HALRegressor
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.tables import concat_label_columns
from splinehal.risks.links import LINKS, Link
from splinehal.selection.settings import check_option


@insert_shared_docs
def ate(
    data: Any,
    outcome: str,
    treatment: str,
    covariates: Any,
    *,
    estimand: str = "ate",
    reference: Any = None,
    scale: str = "difference",
    method: str = "targeted",
    level: float = 0.95,
    simultaneous: bool = False,
    **options: Any,
) -> Effect:
    """Estimate the average effect of each level of a treatment against a reference level.

    Parameters
    ----------
    {study_parameters}
    estimand : {"ate", "att", "atc"}, default="ate"
        The target population: all rows, the rows not at the reference level, or those at it.
    reference : scalar, default=None
        The reference level. None is the first of at most 20, in sorted or categorical order.
    scale : {"difference", "ratio", "odds_ratio"}, default="difference"
        The contrast between the marginal means.
    method : {"targeted", "plug-in"}, default="targeted"
        The doubly robust estimator, or the mean of an undersmoothed HAL fit. Both take their
        variance from the efficient influence curve.
    {confidence_parameters}
    **options
        The keywords under Other Parameters.

    Returns
    -------
    Effect
        The contrasts, the mean outcome under each level, and the diagnostics.

    Other Parameters
    ----------------
    {study_options}

    Warns
    -----
    OverlapWarning
        If more than 5% of the target population violates positivity for some level.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from splinehal.causal import ate
    >>> rng = np.random.default_rng(0)
    >>> data = pd.DataFrame({"age": rng.uniform(20, 80, 300)})
    >>> data["drug"] = rng.random(300) < data["age"] / 100
    >>> data["score"] = 2 * data["drug"] - data["age"] / 10 + rng.normal(size=300)
    >>> effect = ate(data, "score", "drug", ["age"])
    >>> round(effect.table["estimate"].item())
    2
    """
    confidence = ConfidenceSpec(level, simultaneous)
    check_option("estimand", estimand, ("ate", "att", "atc"))
    check_option("method", method, ("targeted", "plug-in"))
    problem = DiscreteProblem.from_arguments(data, outcome, treatment, covariates, options)
    study = problem.study
    levels = problem.treatment.levels
    responses = problem.responses
    reference_arm = problem.treatment.find_reference_arm(reference)
    is_reference = np.arange(len(levels)) == reference_arm
    contrast_scale = ContrastScale(scale, responses[0])
    target_arms = {"ate": None, "att": ~is_reference, "atc": is_reference}
    fits = problem.fit_targeted(target_arms[estimand])
    means = _estimate_means(fits, problem.treatment, method)

    effects = _estimate_effects(fits, means, is_reference, contrast_scale)
    arm_labels = pd.DataFrame({study.treatment: levels})
    reference_labels = pd.DataFrame({"reference": [levels[reference_arm]] * (len(levels) - 1)})
    labels = _repeat_labels(
        concat_label_columns(arm_labels[~is_reference], reference_labels), responses
    )
    table = build_interval_table(labels, effects, study, confidence, contrast_scale.output_link)
    if contrast_scale.is_difference:
        table = _clip_by_response(table, responses, Response.clip_differences)
    return Effect(
        table=table,
        means=_build_means_table(fits, means, arm_labels, confidence),
        influence=study.row_map.average_by_input_row(effects.influence),
        question=EstimandSpec(level, simultaneous, scale, estimand, study.options.survival_target),
        **build_diagnostics(fits[-1].overlap, levels, problem.propensities),
    )


def _estimate_means(fits: list[TargetedFit], treatment: Treatment, method: str) -> np.ndarray:
    """Estimate the means, of shape (n_responses, n_arms), consistently across survival times."""
    means = np.array([_estimate_arm_means(fit, treatment, method) for fit in fits])
    if len(fits) == 1:
        return means
    if not fits[0].response.is_probability:
        return project_restricted_means(means, np.array([fit.response.max_mean for fit in fits]))
    std_errors = []
    for fit in fits:
        estimates = fit.compute_contrasts(np.eye(len(treatment.levels))[..., None])
        std_errors.append(np.hypot(estimates.min_std_error, estimates.extrapolation_error))
    return project_survival(means, np.array(std_errors))


def _estimate_arm_means(fit: TargetedFit, treatment: Treatment, method: str) -> np.ndarray:
    response = fit.response
    if method == "plug-in" and np.ptp(response.y[response.has_outcome]) > 0:
        return fit.constrain_means(_estimate_plug_in_means(fit, treatment))
    return fit.means


@ignore_data_warnings()
def _estimate_plug_in_means(fit: TargetedFit, treatment: Treatment) -> np.ndarray:
    """Average a HAL fit, undersmoothed by its `inference` rule or else by the score rule."""
    study = fit.overlap.study
    response = fit.response
    is_target = fit.overlap.is_target
    model = study.options.outcome_model
    if model is None:
        model = HALRegressor(family=response.family, random_state=study.options.random_state)
    elif not isinstance(model, MeanEstimator):
        raise InputError(
            (
                Parameter("method", "plug-in"),
                " undersmooths a HAL, so ",
                Parameter("outcome_model"),
                " must be one.",
            )
        )
    task = create_outcome_task(study, response)
    rule = model.inference if isinstance(model.inference, str) else "score"
    learner = task.fit(clone(model).set_params(inference=rule), response.has_outcome)
    table = learner.model.average(
        learner.transform(task.X[is_target]),
        {treatment.name: treatment.levels},
        sample_weight=study.sampling.weights[is_target],
    )
    return table["estimate"].to_numpy()


def _estimate_effects(
    fits: list[TargetedFit], means: np.ndarray, is_reference: np.ndarray, scale: ContrastScale
) -> Estimates:
    """Contrast each arm with the reference, as a difference on the link of `scale`."""
    identity = np.eye(len(is_reference))
    contrasts = identity[~is_reference] - identity[is_reference]
    compared_means = means if scale.is_difference else _move_from_boundary(fits, means)
    link = scale.get_mean_link(compared_means)
    effects = _apply_delta_method(fits, compared_means, link, contrasts)
    # Means that are equal at a boundary move inward by different amounts.
    effects.values[(means @ contrasts.T).ravel() == 0] = 0
    return effects


def _build_means_table(
    fits: list[TargetedFit], means: np.ndarray, arm_labels: pd.DataFrame, confidence: ConfidenceSpec
) -> pd.DataFrame:
    """Compute intervals on the link scale, and extend them to contain means at a boundary."""
    responses = [fit.response for fit in fits]
    link = LINKS["logit"] if responses[0].is_probability else responses[0].link
    interior_means = _move_from_boundary(fits, means)
    estimates = _apply_delta_method(fits, interior_means, link, np.eye(len(arm_labels)))
    labels = _repeat_labels(arm_labels, responses)
    table = build_interval_table(labels, estimates, fits[0].overlap.study, confidence, link)
    table = apply_poisson_limits(table, fits[0], confidence)
    values = means.ravel()
    table = table.assign(
        estimate=values,
        conf_low=np.minimum(table["conf_low"], values),
        conf_high=np.maximum(table["conf_high"], values),
    )
    return _clip_by_response(table, responses, Response.clip_means)


def _move_from_boundary(fits: list[TargetedFit], means: np.ndarray) -> np.ndarray:
    return np.array(
        [
            fit.response.move_from_boundary(arm_means, fit.continuity_correction.margins)
            for fit, arm_means in zip(fits, means, strict=True)
        ]
    )


def _apply_delta_method(
    fits: list[TargetedFit], means: np.ndarray, link: Link, contrasts: np.ndarray
) -> Estimates:
    """Estimate `contrasts`, of shape (n_quantities, n_arms), of each response's `link(means)`."""
    blocks = []
    for fit, arm_means in zip(fits, means, strict=True):
        eta = link.forward(arm_means)
        estimates = fit.compute_contrasts((contrasts / link.inverse_derivative(eta))[..., None])
        blocks.append(replace(estimates, values=contrasts @ eta))
    return Estimates.concatenate(blocks)


def _repeat_labels(labels: pd.DataFrame, responses: list[Response]) -> pd.DataFrame:
    """Stack one copy of `labels` for each response, followed by that response's label columns."""
    blocks = [
        concat_label_columns(labels, pd.DataFrame(response.label, range(len(labels))))
        for response in responses
    ]
    return pd.concat(blocks, ignore_index=True)


def _clip_by_response(
    table: pd.DataFrame,
    responses: list[Response],
    clip_table: Callable[[Response, pd.DataFrame], pd.DataFrame],
) -> pd.DataFrame:
    """Apply `clip_table` to each response's block of consecutive rows."""
    blocks = np.split(np.arange(len(table)), len(responses))
    pairs = zip(responses, blocks, strict=True)
    return pd.concat([clip_table(response, table.iloc[rows]) for response, rows in pairs])
