"""Reports: a fitted estimator or a treatment effect as one self-contained HTML page."""

from splinehal.report.page import write_report

__all__ = ["write_report"]
