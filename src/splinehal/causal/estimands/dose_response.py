"""The mean outcome at each dose of a continuous treatment, and its slope."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from splinehal.causal.labels import EstimandSpec
from splinehal.causal.nuisance.propensity import estimate_bin_propensities
from splinehal.causal.plots.effects import build_dose_plots
from splinehal.causal.results import Effect
from splinehal.causal.study.arguments import parse_numbers
from splinehal.causal.study.doses import Doses, read_doses
from splinehal.causal.study.options import StudyOptions, insert_shared_docs
from splinehal.causal.study.reader import read_study
from splinehal.causal.summary import build_contrast_blocks, build_means_block
from splinehal.causal.tables import build_diagnostics, build_interval_table
from splinehal.causal.targeting.continuous import DoseCurve
from splinehal.causal.targeting.estimates import Estimates
from splinehal.causal.targeting.responses import build_responses, get_single_response
from splinehal.causal.targeting.scales import ContrastScale
from splinehal.data.coarsening import group_values
from splinehal.display.plots.plottable import ChartBuilders
from splinehal.display.summary import Table
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.tables import concat_label_columns
from splinehal.risks.links import LINKS, Link

_MAX_DOSES = 500
# The size of the default grid of doses, and the quantile levels of its ends.
_DEFAULT_GRID_SIZE = 25
_DEFAULT_GRID_QUANTILES = [0.01, 0.99]
# A dose is extrapolated if it is more than this many length scales from every observed dose.
_MAX_GAP_DISTANCE = 0.5


@dataclass(frozen=True, repr=False, eq=False)
class DoseResponse(Effect):
    """An estimated dose-response curve with its diagnostics, as returned by `dose_response`.

    It also has the other attributes of `Effect`, where `propensity`, `overlap` and `balance`
    describe up to 20 ranges of doses. The kinds of `plot` are "means", "slope", "overlap",
    "balance" and, with a reference dose, "effect".

    Attributes
    ----------
    table : DataFrame
        The contrast of each dose with the reference dose, or `means` if there is no reference.
    means : DataFrame
        One row for each dose: the dose, `estimate`, `std_error`, `conf_low`, `conf_high`, and
        `extrapolated`, which is true outside the observed doses or in a gap between them.
    slope : DataFrame
        The derivative of the curve per unit of dose, with the columns of `means`.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from splinehal.causal import dose_response
    >>> data = pd.DataFrame({"dose": np.linspace(0, 4, 200)})
    >>> data["relief"] = 3 * data["dose"] + np.random.default_rng(0).normal(0, 0.2, 200)
    >>> curve = dose_response(data, "relief", "dose", [], at=[1, 2])
    >>> curve.slope["estimate"].round().tolist()
    [3.0, 3.0]
    """

    slope: pd.DataFrame

    def _build_estimate_blocks(self, response_name: str) -> Iterator[Table]:
        yield from build_contrast_blocks(self.table, self.question)
        condition = f"at each dose, {self.question.interval_label}"
        yield build_means_block(self.means, response_name, condition)
        yield Table("Its slope, per unit of dose", self.slope)

    def _build_estimate_plots(self) -> ChartBuilders:
        rug = group_values(self.treatment.to_numpy(), self.observation_counts.to_numpy()).means
        return build_dose_plots(
            self.table, self.means, self.slope, rug, self.outcome, self.question
        )


@insert_shared_docs
def dose_response(
    data: Any,
    outcome: str,
    treatment: str,
    covariates: Any,
    *,
    at: Any = None,
    reference: float | None = None,
    scale: str = "difference",
    level: float = 0.95,
    simultaneous: bool = False,
    **options: Any,
) -> DoseResponse:
    """Estimate the mean outcome if every row received each dose, and the slope of that curve.

    Parameters
    ----------
    {study_parameters}
    at : float or list of float, default=None
        Up to 500 doses. None is each distinct dose if there are at most 25, and otherwise 25 doses
        across the central 98%. A dose that fewer than five rows have is averaged with its
        neighbors.
    reference : float, default=None
        The dose with which the others are compared. With None, `table` is the curve itself.
    scale : {"difference", "ratio", "odds_ratio"}, default="difference"
        The contrast with `reference`.
    {confidence_parameters}
    **options
        The keywords under Other Parameters.

    Returns
    -------
    DoseResponse
        The curve, its slope, any contrasts, and the diagnostics.

    Other Parameters
    ----------------
    {study_options}

    Warns
    -----
    OverlapWarning
        If more than 5% of the rows violate positivity for some range of doses.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from splinehal.causal import dose_response
    >>> rng = np.random.default_rng(0)
    >>> data = pd.DataFrame({"risk": rng.uniform(-1, 1, 300)})
    >>> data["dose"] = 2 + data["risk"] / 2 + rng.normal(size=300)
    >>> data["relief"] = data["dose"] - data["risk"] + rng.normal(0, 0.3, 300)
    >>> curve = dose_response(data, "relief", "dose", ["risk"], at=[1, 2, 3])
    >>> curve.table["estimate"].round().tolist()
    [1.0, 2.0, 3.0]
    """
    confidence = ConfidenceSpec(level, simultaneous)
    if reference is None and scale != "difference":
        raise InputError(
            (Parameter("scale", scale), " compares doses."),
            ("Give a ", Parameter("reference"), " dose too."),
        )
    study = read_study(data, outcome, treatment, covariates, StudyOptions(**options))
    study, doses = read_doses(study)
    at = _select_default_doses(doses) if at is None else parse_numbers(at, "at", _MAX_DOSES)
    if reference is not None:
        (reference,) = parse_numbers(reference, "reference", max_count=1)
    response = get_single_response(build_responses(study, [None]))
    contrast_scale = ContrastScale(scale, response)
    curve = DoseCurve(study, doses, estimate_bin_propensities(study, doses), response)
    curve.overlap.warn_if_poor(
        [f"{treatment!r} from {label.left:g} to {label.right:g}" for label in doses.bin_labels]
    )

    estimates = curve.evaluate(at)
    means = response.clip_means(_build_dose_table(curve, at, estimates, confidence))
    table = means
    if reference is not None:
        estimates = _estimate_effects(curve, at, reference, contrast_scale)
        table = _build_dose_table(curve, at, estimates, confidence, contrast_scale.output_link)
        if contrast_scale.is_difference:
            table = response.clip_differences(table)
        table["extrapolated"] |= _is_extrapolated(curve, np.array([reference]))[0]
        table.insert(1, "reference", reference, allow_duplicates=True)
    return DoseResponse(
        table=table,
        means=means,
        slope=_build_dose_table(curve, at, curve.evaluate(at, derivative=1), confidence),
        influence=study.row_map.average_by_input_row(estimates.influence),
        question=EstimandSpec(
            level, simultaneous, scale, survival_target=study.options.survival_target
        ),
        **build_diagnostics(curve.overlap, doses.bin_labels, curve.propensities),
    )


def _select_default_doses(doses: Doses) -> np.ndarray:
    group_means = doses.groups.means
    if len(np.unique(doses.values)) <= _DEFAULT_GRID_SIZE or len(group_means) == 1:
        return group_means
    low, high = doses.groups.compute_quantiles(doses.values, doses.weights, _DEFAULT_GRID_QUANTILES)
    if low == high:
        low, high = group_means[[0, -1]]
    return np.linspace(low, high, _DEFAULT_GRID_SIZE)


def _estimate_effects(
    curve: DoseCurve, at: np.ndarray, reference: float, scale: ContrastScale
) -> Estimates:
    """Contrast each dose in `at` with `reference`, as a difference on the link of `scale`."""
    response = curve.response
    all_doses = np.r_[at, reference]
    means = curve.evaluate(all_doses).values.clip(response.min_mean, response.max_mean)
    if response.is_probability and not scale.is_difference:
        margins = np.full(len(all_doses), curve.continuity_correction.margins.min())
        means = response.move_from_boundary(means, margins)
    link = scale.get_mean_link(means)
    eta = link.forward(means)
    # The contrast of the reference with itself is zero, and has no error.
    contrasts = np.c_[np.eye(len(at)), -np.ones(len(at))] * (at != reference)[:, None]
    estimates = curve.compute_contrasts(contrasts / link.inverse_derivative(eta), all_doses)
    return replace(estimates, values=contrasts @ eta)


def _build_dose_table(
    curve: DoseCurve,
    at: np.ndarray,
    estimates: Estimates,
    confidence: ConfidenceSpec,
    link: Link = LINKS["identity"],
) -> pd.DataFrame:
    table = build_interval_table(pd.DataFrame(index=at), estimates, curve.study, confidence, link)
    table["extrapolated"] = _is_extrapolated(curve, at)
    return concat_label_columns(pd.DataFrame({curve.study.treatment: at}), table)


def _is_extrapolated(curve: DoseCurve, at: np.ndarray) -> np.ndarray:
    is_outside = (at < curve.doses.values.min()) | (at > curve.doses.values.max())
    return is_outside | (curve.compute_gap_distances(at) > _MAX_GAP_DISTANCE)
