"""Computes, at fit time, the quantities that intervals need from the training rows."""

from dataclasses import replace

from splinehal.inference.density_variance import estimate_variance_profile
from splinehal.inference.undersmoothing import Undersmoother
from splinehal.model.fitted_model import Anova, InferenceState
from splinehal.model.working_model import WorkingModel
from splinehal.utils.progress import report_progress


def build_inference(undersmoother: Undersmoother, rule: str | bool) -> InferenceState:
    """Fit the working models of `rule`, or of the default rule if `rule` is True.

    `rule` names an undersmoothing rule. The ANOVA of the result is empty: the caller adds it, since
    the distribution under which its components are orthogonal depends on the model family.
    """
    problem = undersmoother.problem
    selection = undersmoother.selection
    risk = problem.risk
    report_progress("Preparing intervals")
    if not isinstance(rule, str):
        rule = undersmoother.choose_default_rule()
    # The risk subtracted `eta_origin` from eta, so the intercepts must add it back.
    working_models = tuple(
        shift_intercept(working_model, risk.eta_origin)
        for working_model in undersmoother.fit_working_models(rule)
    )
    variance_profile = None
    if undersmoother.variance_method == "density":
        variance_profile = estimate_variance_profile(
            problem, selection.eta[None], undersmoother.sampling, undersmoother.config
        )
    submodel = selection.best_member.candidate.submodel
    n_unpenalized = len(submodel.unpenalized_terms) * len(risk.unpenalized_outputs)
    empty_anova = Anova(components=(), residual_variables=(), residual_fraction=0.0)
    return InferenceState(rule, working_models, n_unpenalized, empty_anova, variance_profile)


def shift_intercept(working_model: WorkingModel, shift: float) -> WorkingModel:
    """Add `shift` to the coefficient of the first term, which is the intercept."""
    coef = working_model.coef.copy()
    coef[0] += shift
    debiased_coef = working_model.debiased_coef.copy()
    debiased_coef[0] += shift
    return replace(working_model, coef=coef, debiased_coef=debiased_coef)
