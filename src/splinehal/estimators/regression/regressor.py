"""Regression of a numeric outcome."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from splinehal.data.frames import validate_numbers
from splinehal.data.outliers import warn_of_outliers
from splinehal.estimators.context import FitContext
from splinehal.estimators.docstrings import insert_shared_docs
from splinehal.estimators.inputs import FitInputs
from splinehal.estimators.regression.base import MeanEstimator, MeanFit
from splinehal.estimators.regression.diagnostics import Outcome
from splinehal.estimators.regression.family_parameters import (
    estimate_family_parameters,
    estimate_precisions,
)
from splinehal.estimators.regression.trials import read_trials, separate_trials
from splinehal.estimators.training import TrainingData
from splinehal.exceptions import InputError, Parameter
from splinehal.model.details import RegressionDetails
from splinehal.risks.families import (
    Binomial,
    Family,
    Gaussian,
    Huber,
    Quantile,
    describe_family,
    resolve_family,
)
from splinehal.risks.links import LINKS
from splinehal.risks.regression import RegressionRisk
from splinehal.selection.problem import Problem

# With a log link, an offset with a wider range is assumed to be an exposure instead of its log.
_MAX_LOG_OFFSET_RANGE = 50
# The limit on the absolute outcome, which keeps sums of squares finite.
_MAX_ABS_OUTCOME = 1e100


@insert_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class HALRegressor(RegressorMixin, MeanEstimator):
    """The mean, or a quantile, of a numeric outcome as a spline in the covariates.

    Parameters
    ----------
    family : str or Family, default="gaussian"
        "gaussian", "binomial", "poisson", "gamma", "geometric", "negative_binomial", "huber" or
        "quantile"; an object such as ``Quantile(0.9)``; or an instance of a `Family` subclass.
    link : str, default=None
        The link function. None is the family's default. The binomial family takes "logit" or
        "probit".
    offset : str or int, default=None
        A column of `X` that is added to the function on the link scale.
    trials : str or int, default=None
        A column of `X` with the number of trials, where a binomial outcome counts successes.
        The model is of the probability, and each trial is an independent observation.
    inverse_variance : bool, default=False
        Whether to weight a Gaussian fit by the inverse of each row's estimated variance.
    {shared_parameters}

    Attributes
    ----------
    family_parameters_ : dict
        The dispersion, threshold, quantile or bandwidth that the fit used.
    {importances}
    {shared_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from splinehal import HALRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"dose": rng.uniform(0, 4, 200)})
    >>> y = X["dose"] ** 2 + rng.normal(scale=0.3, size=200)
    >>> model = HALRegressor().fit(X, y)
    >>> X_new = pd.DataFrame({"dose": [1, 3]})
    >>> model.predict(X_new).round().tolist()
    [1.0, 9.0]
    >>> model.confint(X_new)[["conf_low", "conf_high"]].shape
    (2, 2)
    """

    family: str | Family = "gaussian"
    link: str | None = None
    offset: str | int | None = None
    trials: str | int | None = None
    inverse_variance: bool = False

    def _get_role_columns(self) -> dict[str, Any]:
        return {"offset": self.offset, "trials": self.trials}

    def _read_outcome(self, inputs: FitInputs, y: Any) -> np.ndarray:
        family = resolve_family(self.family, self.link)
        values = validate_numbers(y, "y", len(inputs.frame))
        if not isinstance(family, Binomial | Huber | Quantile):
            hint = (
                "Correct any mistake there, or use ",
                Parameter("family", "huber"),
                " to limit its influence.",
            )
            warn_of_outliers(values, inputs.is_used, "y", hint)
        return values

    def _allocate_rows(
        self, context: FitContext, inputs: FitInputs, y: np.ndarray
    ) -> tuple[FitInputs, np.ndarray]:
        if self.trials is None:
            return super()._allocate_rows(context, inputs, y)
        trials = read_trials(inputs, self.trials, resolve_family(self.family, self.link), y)
        inputs = inputs.exclude_identifiers(context, self._get_role_columns().values())
        return separate_trials(context, inputs.merge_duplicates(context, [y]), y, trials)

    def _select_fit(self, training: TrainingData, y: np.ndarray) -> MeanFit:
        family = resolve_family(self.family, self.link)
        used_y = y[training.is_used]
        # Unused rows get a used value, so that an error reports positions among all rows.
        family.check(np.where(training.is_used, y, used_y[0]))
        _check_finite_solution(family, used_y)
        self._check_offset_range(family, training.offset)
        precisions = np.ones(1)

        def build_problem(family: Family) -> Problem:
            risk = RegressionRisk(family, used_y, training.offset, precisions)
            return training.build_problem(risk, y, can_boost=True)

        if self.inverse_variance:
            if not isinstance(family, Gaussian):
                raise InputError(
                    (Parameter("inverse_variance"), " applies only to the Gaussian family.")
                )
            precisions = estimate_precisions(training, build_problem(family), used_y)
        if family.needs_tuning:
            family = estimate_family_parameters(training, family, used_y, build_problem)
        problem = build_problem(family)
        selection = training.select_fit(problem)
        description = describe_family(family)
        details = RegressionDetails(
            family_name=description["family"],
            family_parameters=tuple(description["family_parameters"].items()),
        )
        return MeanFit(problem, selection, Outcome(used_y[None], family.link, details))

    def _check_offset_range(self, family: Family, offset: np.ndarray) -> None:
        if family.link == "log" and np.ptp(offset) > _MAX_LOG_OFFSET_RANGE:
            raise InputError(
                f"The offset {self.offset!r} spans {np.ptp(offset):.3g}, but it is added on the "
                "log scale.",
                "Give the log of the exposure.",
            )

    @insert_shared_docs
    def predict(self, X: Any) -> np.ndarray:
        """Predict the conditional mean, or the conditional quantile for that family.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_rows,)
            The predictions of the fit that cross-validation selected.
        """
        link = LINKS[self._model.link]
        return self._predict_rows(X, lambda eta: link.inverse(eta[0]))

    @property
    def family_parameters_(self) -> dict[str, float | None]:
        """The dispersion, threshold, quantile or bandwidth that the fit used."""
        return dict(self._model.get_details(RegressionDetails).family_parameters)


def _check_finite_solution(family: Family, y: np.ndarray) -> None:
    """Reject an outcome for which the intercept or the loss would be infinite."""
    is_on_boundary = y[0] == 0 or (y[0] == 1 and family.link != "log")
    if family.link != "identity" and np.ptp(y) == 0 and is_on_boundary:
        raise InputError(
            (Parameter("y"), f" is {y[0]:g} in every row, so its {family.link} is infinite."),
            "There is nothing to fit.",
        )
    if np.abs(y).max() > _MAX_ABS_OUTCOME:
        raise InputError(
            (Parameter("y"), " has values beyond 1e100, whose squares would overflow."),
            "Rescale it.",
        )
