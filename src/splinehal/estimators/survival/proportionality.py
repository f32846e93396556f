"""Score tests of proportional hazards: whether a column's log hazard ratio changes with time."""

import numpy as np
import pandas as pd
from scipy import stats

from splinehal.basis.atoms import make_linear_atoms
from splinehal.basis.terms import Spline, Terms, concatenate_terms
from splinehal.data.schema import Schema
from splinehal.estimators.survival.cox_risk import CoxRisk
from splinehal.estimators.survival.risk_sets import EfronLikelihood
from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig
from splinehal.inference.sampling import SamplingDesign
from splinehal.selection.problem import Problem
from splinehal.utils.linalg import compute_inverse_factor

TEST_COLUMNS = ["column", "statistic", "df", "p_value"]


def compute_proportionality_tests(
    problem: Problem,
    spline: Spline,
    variables: list[int],
    schema: Schema,
    sampling: SamplingDesign,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> pd.DataFrame:
    """Test each of `variables`, and all of them jointly, at the fit `spline`.

    The alternative adds a column's linear term, or its levels, multiplied by the rank of time. The
    linear terms themselves are nuisance terms, so their shrinkage by a lasso does not bias the
    test. The table is empty if there are no terms, or more than `config.max_proportionality_terms`.
    """
    terms_by_variable = []
    for variable in variables:
        linear_terms = Terms.from_tensor_product(
            [make_linear_atoms(variable, problem.marginals[variable])]
        )
        terms_by_variable.append(linear_terms.repeat_for_outputs(problem.risk.unpenalized_outputs))
    term_counts = [len(terms) for terms in terms_by_variable]
    if not 0 < sum(term_counts) <= config.max_proportionality_terms:
        return pd.DataFrame([], columns=TEST_COLUMNS)

    terms = concatenate_terms(terms_by_variable)
    score, covariance = _compute_efficient_score(problem, spline, terms, sampling)
    term_groups = np.repeat(np.arange(len(variables)), term_counts)
    names = [schema.variables[variable].name for variable in variables]
    hypotheses = sorted((name, term_groups == index) for index, name in enumerate(names))
    hypotheses.append(("all", np.ones(len(terms), bool)))
    records = []
    for name, mask in hypotheses:
        whitened_score = score[mask] @ compute_inverse_factor(covariance[mask][:, mask])
        statistic = float(whitened_score @ whitened_score)
        degrees_of_freedom = len(whitened_score)
        p_value = stats.chi2.sf(statistic, max(degrees_of_freedom, 1))
        records.append((name, statistic, degrees_of_freedom, p_value))
    return pd.DataFrame(records, columns=TEST_COLUMNS)


def _compute_efficient_score(
    problem: Problem, spline: Spline, terms: Terms, sampling: SamplingDesign
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the efficient score of `terms` times the rank of time, and its covariance.

    The covariance is model-based for i.i.d. rows, and otherwise empirical over the sampling units.
    """
    risk = problem.risk
    assert isinstance(risk, CoxRisk)
    design = problem.design
    eta = design.evaluate(spline, risk.n_outputs)
    times = risk.risk_sets.event_times
    event_times = np.sort(times[risk.risk_sets.event_time_indices])
    ranks = np.interp(times, event_times, np.arange(len(event_times)))
    ranks = (ranks + 1) / len(event_times)

    # Partial likelihoods whose event times are weighted by the rank to the power 0, 1 and 2.
    weights = problem.full_sample_weights.weights[0]
    unweighted, rank_weighted, square_weighted = (
        EfronLikelihood(risk.risk_sets, eta, weights, ranks**power) for power in range(3)
    )
    inverse_factor = compute_inverse_factor(unweighted.compute_hessian(design, terms))
    cross_information = rank_weighted.compute_hessian(design, terms)
    projection = cross_information @ inverse_factor @ inverse_factor.T

    residual_shape = (1, risk.n_outputs, -1)
    nuisance_score = design.rmatvec(terms, unweighted.residuals.reshape(residual_shape))[0]
    trend_score = design.rmatvec(terms, rank_weighted.residuals.reshape(residual_shape))[0]
    score = trend_score - projection @ nuisance_score
    if sampling.is_iid:
        information = (
            square_weighted.compute_hessian(design, terms) - projection @ cross_information
        )
        return score, information / sampling.n_effective
    nuisance_row_scores = unweighted.build_row_scores(design, terms)(design.all_rows)[0]
    trend_row_scores = rank_weighted.build_row_scores(design, terms)(design.all_rows)[0]
    unit_scores = sampling.aggregate_by_unit(trend_row_scores - projection @ nuisance_row_scores)
    return score, unit_scores @ unit_scores.T
