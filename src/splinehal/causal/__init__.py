"""Estimators of treatment effects, with confidence intervals and overlap diagnostics."""

from splinehal.causal.estimands.average import ate
from splinehal.causal.estimands.conditional import cate
from splinehal.causal.estimands.dose_response import DoseResponse, dose_response
from splinehal.causal.estimands.rule import Rule, optimal_rule
from splinehal.causal.results import Effect
from splinehal.causal.targeting.overlap import OverlapWarning

__all__ = [
    "DoseResponse",
    "Effect",
    "OverlapWarning",
    "Rule",
    "ate",
    "cate",
    "dose_response",
    "optimal_rule",
]
