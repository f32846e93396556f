"""The conditional average effect of a discrete treatment, estimated by a DR-learner."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from splinehal.basis.design.base import Design
from splinehal.causal.nuisance.hal import fit_hal_to_input_rows
from splinehal.causal.nuisance.tasks import ignore_data_warnings
from splinehal.causal.study.modifiers import read_modifiers
from splinehal.causal.study.options import StudyOptions, insert_shared_docs
from splinehal.causal.study.sample import Study
from splinehal.causal.study.treatments import Treatment
from splinehal.causal.tables import build_diagnostics
from splinehal.causal.targeting.discrete import DiscreteProblem
from splinehal.causal.targeting.responses import get_single_response
from splinehal.causal.targeting.tmle import TargetedFit
from splinehal.estimators.regression.regressor import HALRegressor
from splinehal.exceptions import InputError, Parameter, format_list
from splinehal.inference.anova import compute_anova
from splinehal.inference.config import InferenceConfig
from splinehal.model.fitted_model import FittedModel
from splinehal.model.measure import Measure
from splinehal.model.working_model import WorkingModel
from splinehal.utils.linalg import TINY

# The ridge penalty, relative to the largest eigenvalue of the Gram matrix, when positivity errors
# are projected on a working model. It suppresses directions with a smaller relative variance.
_RELATIVE_RIDGE = 1e-4


@insert_shared_docs
def cate(
    data: Any,
    outcome: str,
    treatment: str,
    covariates: Any,
    *,
    modifiers: Any = None,
    treated: Any = None,
    reference: Any = None,
    effect_model: HALRegressor | None = None,
    **options: Any,
) -> HALRegressor:
    """Estimate the conditional average treatment effect as a spline in the modifiers.

    The spline is fitted to the difference between two cross-fitted doubly robust pseudo-outcomes.

    Parameters
    ----------
    {study_parameters}
    modifiers : str or list of str, default=None
        The covariates on which the effect may depend. None is all except identifiers.
    treated : scalar, default=None
        The level whose effect is estimated. It is required if there are more than two levels.
    reference : scalar, default=None
        The level with which `treated` is compared. None is the first in sorted or categorical
        order, or the second of two levels if `treated` is the first.
    effect_model : HALRegressor, default=None
        A Gaussian regressor that is cloned to fit the effect, with settings such as `terms` or
        `order`. None uses the default settings.
    **options
        The keywords under Other Parameters.

    Returns
    -------
    HALRegressor
        The fitted effect, with methods such as `predict`, `confint`, `anova` and `save`. It also
        has `levels_`, which is ``[treated, reference]``, and the diagnostics of `Effect` as
        `propensity_`, `overlap_`, `balance_` and `observation_counts_`. Those are not saved.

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
    >>> from splinehal.causal import cate
    >>> rng = np.random.default_rng(0)
    >>> data = pd.DataFrame({"age": rng.uniform(20, 80, 300), "drug": rng.random(300) < 0.5})
    >>> data["score"] = data["drug"] * data["age"] / 10 + rng.normal(size=300)
    >>> model = cate(data, "score", "drug", ["age"], treatment_model=0.5)
    >>> model.predict(pd.DataFrame({"age": [30, 70]})).round().tolist()
    [3.0, 7.0]
    """
    problem = DiscreteProblem.from_arguments(data, outcome, treatment, covariates, options)
    study = problem.study
    levels = problem.treatment.levels
    modifiers = read_modifiers(study, modifiers)
    treated_arm, reference_arm = _find_compared_arms(problem.treatment, treated, reference)
    estimator = _create_effect_model(effect_model, study.options)
    get_single_response(problem.responses)
    (fit,) = problem.fit_targeted()

    pseudo_effects = fit.pseudo_outcomes[treated_arm] - fit.pseudo_outcomes[reference_arm]
    with ignore_data_warnings():
        fit_hal_to_input_rows(estimator, study, modifiers, pseudo_effects)
    positivity_errors = _compute_positivity_errors(fit, modifiers)[[treated_arm, reference_arm]]
    model = _add_positivity_errors(
        estimator.model_, study, positivity_errors, estimator.inference_config
    )
    # The model accepts the study's table for prediction, and ignores its other columns.
    schema = replace(model.schema, ignored_names=tuple(study.frame.columns.drop(modifiers)))
    estimator.set_fitted_model(replace(model, schema=schema))

    diagnostics = build_diagnostics(fit.overlap, levels, problem.propensities)
    estimator.propensity_ = diagnostics["propensity"]
    estimator.overlap_ = diagnostics["overlap"]
    estimator.balance_ = diagnostics["balance"]
    estimator.observation_counts_ = diagnostics["observation_counts"]
    estimator.levels_ = [levels[treated_arm], levels[reference_arm]]
    return estimator


def _find_compared_arms(treatment: Treatment, treated: Any, reference: Any) -> tuple[int, int]:
    """Return the indices of the treated arm and of the reference arm."""
    levels = treatment.levels
    reference_arm = treatment.find_reference_arm(reference)
    reference_level = levels[reference_arm]
    if treated is None:
        if len(levels) > 2:
            raise InputError(
                f"{treatment.name!r} has the levels {format_list(levels)}.",
                ("Set ", Parameter("treated"), f" to the one to compare with {reference_level!r}."),
            )
        return 1 - reference_arm, reference_arm
    treated_arm = treatment.find_arm(treated, "treated")
    if treated_arm != reference_arm:
        return treated_arm, reference_arm
    if reference is None and len(levels) == 2:
        return 0, 1
    raise InputError(
        (Parameter("treated"), " and ", Parameter("reference"), f" are both {reference_level!r}."),
        "Change one.",
    )


def _create_effect_model(effect_model: Any, options: StudyOptions) -> HALRegressor:
    if effect_model is None:
        return HALRegressor(random_state=options.random_state, n_jobs=options.n_jobs)
    if not isinstance(effect_model, HALRegressor) or effect_model.family != "gaussian":
        raise InputError(
            (
                Parameter("effect_model"),
                " must be a HALRegressor of the Gaussian family: only squared error makes its "
                "target the mean effect.",
            )
        )
    return clone(effect_model)


def _compute_positivity_errors(fit: TargetedFit, modifiers: list[str]) -> np.ndarray:
    """Return the errors of `fit`, extended to each level of a modifier that lacks an arm.

    Such a level is unsupported however few rows it has. The result has shape (n_arms, n_rows).
    """
    study = fit.overlap.study
    response = fit.response
    errors = fit.positivity_errors
    is_observed = fit.overlap.is_observed
    if response.censoring is not None:
        is_observed = is_observed & (response.censoring.is_followed | response.has_event)
    for codes in study.encode_strata(modifiers, max_distinct=2):
        is_empty = np.array([np.bincount(codes, arm_mask) == 0 for arm_mask in is_observed])
        errors = np.maximum(errors, is_empty[:, codes] * response.compute_std(study))
    return errors


def _add_positivity_errors(
    model: FittedModel, study: Study, errors: np.ndarray, config: InferenceConfig
) -> FittedModel:
    """Add to the covariance the shift of the fit if an arm's pseudo-outcomes were off by `errors`.

    Unsupported rows have no residuals, so they would otherwise get the narrowest intervals.
    `errors` has shape (n_arms, n_rows).
    """
    errors = errors[errors.any(axis=1)]
    if model.inference is None or not len(errors):
        return model
    design = Design(model.schema.encode(study.frame).values)
    weights = study.sampling.weights
    working_models = tuple(
        _inflate_covariance(working_model, design, weights, errors)
        for working_model in model.inference.working_models
    )
    inference = replace(model.inference, working_models=working_models)
    measure = Measure.from_values(design.values, weights, study.sampling.frequency_weights)
    anova = compute_anova(inference.middle_working_model, model, measure, config)
    return replace(model, inference=replace(inference, anova=anova))


def _inflate_covariance(
    working_model: WorkingModel, design: Design, weights: np.ndarray, errors: np.ndarray
) -> WorkingModel:
    """Append the ridge projections of `errors` to the covariance factors of `working_model`."""
    covariance_factor = working_model.covariance_factor
    rank = covariance_factor.shape[1]
    gram = np.zeros((rank, rank))
    cross_products = np.zeros((rank, len(errors)))
    for rows, term_values in design.iter_matrix_chunks(working_model.terms, design.all_rows):
        directions = covariance_factor.T @ (working_model.loadings.T @ term_values)
        gram += (directions * weights[rows]) @ directions.T
        cross_products += (directions * weights[rows]) @ errors[:, rows].T
    ridge = _RELATIVE_RIDGE * np.linalg.norm(gram, 2) + TINY
    shifts = covariance_factor @ np.linalg.solve(gram + ridge * np.eye(rank), cross_products)
    model_based_factor = working_model.model_based_factor
    if model_based_factor is not None:
        model_based_factor = np.hstack([model_based_factor, shifts], dtype=model_based_factor.dtype)
    return replace(
        working_model,
        covariance_factor=np.hstack([covariance_factor, shifts], dtype=covariance_factor.dtype),
        model_based_factor=model_based_factor,
    )
