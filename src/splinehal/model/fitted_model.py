"""The fitted model and its family-independent components. None of them holds training rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from splinehal.basis.design.base import Design
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import Spline, Terms
from splinehal.basis.variation import compute_variation_norm
from splinehal.data.axes import Axis
from splinehal.data.schema import EncodedTable, Schema
from splinehal.model.column_model import ColumnModel
from splinehal.model.outputs import OutputKind
from splinehal.model.working_model import WorkingModel

# In `cv_results`: the `basis` of boosted trees, and the `status` of an interrupted search.
TREES_LABEL = "stack + trees"
TIME_LIMIT_STATUS = "stopped at the time limit"


@dataclass(frozen=True)
class Certificate:
    """The result of checking the optimality (KKT) conditions of a fit.

    Parameters
    ----------
    converged : bool
        Whether the conditions hold within the solver's tolerance.
    violation : float
        The largest violation of any condition, as a fraction of that term's penalty. Without an L1
        penalty, it is the norm of the gradient in the metric of the Hessian, divided by the risk.
    covers : str
        A description of the terms whose conditions were checked.

    Examples
    --------
    >>> import numpy as np
    >>> import splinehal as sh
    >>> X = np.linspace(0, 1, 50)[:, None]
    >>> sh.HALRegressor(order=1, alpha=0.01).fit(X, X[:, 0] ** 2).certificate_.converged
    True
    """

    converged: bool
    violation: float
    covers: str


@dataclass(frozen=True)
class CellSupport:
    """A partition of the space of some variables into cells, and a mask of those with data.

    `edges` holds the interior cell edges of each variable, and `has_data` has an axis for each.
    """

    edges: tuple[np.ndarray, ...]
    has_data: np.ndarray


@dataclass(frozen=True)
class AnovaComponent:
    """A component of the functional ANOVA on the link scale.

    Attributes
    ----------
    variables : tuple of int
        Empty for the constant.
    coef : ndarray of shape (n_outputs, n_terms)
        The coefficients of `terms`.
    covariance_factor, model_based_factor : ndarray of shape (n_outputs, n_terms, rank)
        The factors of `WorkingModel`, for each row of `coef`.
    support : CellSupport or None
        Where the component has data. None restricts it only by the marginals.
    exact_spline : Spline or None
        For a variable in no interaction, the centered terms of the working model in that variable.
        They give the estimate, which `coef` only approximates.
    """

    variables: tuple[int, ...]
    variance_fraction: float
    terms: Terms
    coef: np.ndarray
    covariance_factor: np.ndarray
    model_based_factor: np.ndarray | None = None
    support: CellSupport | None = None
    exact_spline: Spline | None = None


@dataclass(frozen=True)
class Anova:
    """A functional ANOVA decomposition.

    The part of the fit that `components` omit depends on `residual_variables`, and accounts for
    `residual_fraction` of the variance.
    """

    components: tuple[AnovaComponent, ...]
    residual_variables: tuple[int, ...]
    residual_fraction: float


@dataclass(frozen=True)
class ImputedInference:
    """The state for coefficients, averages and contrasts, if the training rows had missing values.

    Attributes
    ----------
    working_model : WorkingModel
        A function of complete rows, with no missing-value indicator, pooled over imputations.
    n_unpenalized : int
        The number of its leading terms that the user left unpenalized.
    column_models : tuple of ColumnModel
        For each imputed column, its distribution in the rows where it is missing.
    """

    working_model: WorkingModel
    n_unpenalized: int
    column_models: tuple[ColumnModel, ...]


@dataclass(frozen=True)
class InferenceState:
    """The state from which confidence intervals are computed.

    Attributes
    ----------
    rule : str
        The undersmoothing rule, which selects one of `working_models` for each estimate.
    n_unpenalized : int
        The number of leading terms in each working model that the user left unpenalized.
    variance_profile : ndarray of shape (2, n_points) or None
        For `variance="density"`: values of eta, and at each the variance of one row divided by
        the row count.
    imputed : ImputedInference or None
        None if no covariate was imputed.
    error_profile : ndarray of shape (2, n_points) or None
        For a spectrum or a one-column density: positions on the scale of the basis, and at each
        the standard deviation of the error in eta from unresolved features.
    """

    rule: str
    working_models: tuple[WorkingModel, ...]
    n_unpenalized: int
    anova: Anova
    variance_profile: np.ndarray | None
    imputed: ImputedInference | None = None
    error_profile: np.ndarray | None = None

    @property
    def middle_working_model(self) -> WorkingModel:
        """The working model for computations that must use the same one for every estimate."""
        return self.working_models[len(self.working_models) // 2]


@dataclass(frozen=True, kw_only=True)
class FitMetadata:
    """The sample size, selected hyperparameters and diagnostics that every model family has.

    Attributes
    ----------
    n_rows : int
        The number of rows of the user's table that were used.
    n_observations : float
        The effective sample size.
    is_weighted : bool
        Whether the training rows had sample weights.
    n_unpenalized : int
        The number of leading terms of the spline that have no penalty.
    alpha, order, max_degree
        The hyperparameters of the best candidate. `alpha` is None if it has no L1 penalty.
    is_parametric : bool
        Whether the best candidate has no spline terms.
    step_columns : tuple of str
        The continuous columns that every candidate fits with splines of order 0.
    penalized_norm : float or None
        The variation norm of the penalized terms, or None if it must be computed from the spline.
    cv_risk : float or None
        The mean validation loss, or None if nothing was cross-validated.
    cv_errors : tuple of (str, float)
        Named out-of-fold metrics, if the family defines any.
    cv_results, cv_path : DataFrame
        One row per candidate, and one row per penalty of the best lasso candidate.
    importances : DataFrame or None
        One row per column in the fit, if the family defines importances.
    """

    n_rows: int
    n_observations: float
    is_weighted: bool
    n_unpenalized: int
    alpha: float | None
    order: int
    max_degree: int
    is_parametric: bool
    step_columns: tuple[str, ...]
    penalized_norm: float | None
    cv_risk: float | None
    cv_errors: tuple[tuple[str, float], ...] = ()
    cv_results: pd.DataFrame
    cv_path: pd.DataFrame
    importances: pd.DataFrame | None = None


@dataclass(frozen=True, kw_only=True)
class ModelDetails(ABC):
    """The state that is particular to one model family. Its subclass is the kind of the model.

    Code that serves every family uses only the members declared here. `outcome_name` is the name
    that the outcome had in `fit`, if any.
    """

    outcome_name: str | None = None

    @property
    def output_kind(self) -> OutputKind:
        return OutputKind.SINGLE

    @property
    def n_outputs(self) -> int:
        """The number of rows of eta."""
        return 1

    @property
    def outcome_labels(self) -> np.ndarray | None:
        """The class labels or causes. With several outputs, there is one label per output."""
        return None

    @property
    def outcome_column(self) -> str | None:
        """The column of the schema over which the model is normalized given the other columns."""
        return None

    @property
    def has_intercept(self) -> bool:
        """Whether the constant term is a parameter, and not fixed by normalization."""
        return True

    @property
    def eta_name(self) -> str | None:
        """The display name of eta, or None if it is the link function of the mean."""
        return None

    @property
    def loss_name(self) -> str:
        """The display name of the loss that `FitMetadata.cv_risk` averages."""
        return "negative log likelihood"

    @property
    def submodels(self) -> tuple[FittedModel, ...]:
        """The fitted models nested in these details."""
        return ()

    @abstractmethod
    def validate(self, model: FittedModel) -> None:
        """Raise ValueError if these details are inconsistent with `model`, which holds them.

        It is called on untrusted files, and must restrict `submodels` so that nesting is bounded.
        """


DetailsT = TypeVar("DetailsT", bound=ModelDetails)


@dataclass(frozen=True, kw_only=True)
class FittedModel:
    """The immutable state of a fitted estimator.

    Attributes
    ----------
    schema : Schema
        The encoding of the input columns.
    marginals : tuple of Marginal
        The coarsened training distribution of each variable.
    link : str
        The name of the link function.
    spline : Spline
        The cross-validated fit on the link scale.
    inference : InferenceState or None
        None if the model was fitted with `inference=False`.
    axes : tuple of Axis
        The variables over which the model is integrated, such as an outcome or time.
    """

    schema: Schema
    marginals: tuple[Marginal, ...]
    link: str
    spline: Spline
    certificate: Certificate
    metadata: FitMetadata
    details: ModelDetails
    inference: InferenceState | None
    axes: tuple[Axis, ...] = ()

    @property
    def n_outputs(self) -> int:
        return self.details.n_outputs

    @property
    def outcome_labels(self) -> np.ndarray | None:
        return self.details.outcome_labels

    @property
    def output_kind(self) -> OutputKind:
        return self.details.output_kind

    @property
    def is_softmax(self) -> bool:
        return self.output_kind is OutputKind.SOFTMAX

    def get_details(self, details_type: type[DetailsT]) -> DetailsT:
        """Return `details`, which must be an instance of `details_type`."""
        if not isinstance(self.details, details_type):
            raise TypeError(
                f"Expected a model with {details_type.__name__}, "
                f"but it has {type(self.details).__name__}."
            )
        return self.details

    def compute_eta(self, encoded: EncodedTable) -> np.ndarray:
        """Compute the linear predictor, with its offset, with shape `(n_outputs, n_rows)`."""
        return Design(encoded.values).evaluate(self.spline, self.n_outputs) + encoded.offset

    def compute_variation_norm(self) -> float:
        """Compute the variation norm of the penalized terms."""
        if self.metadata.penalized_norm is not None:
            return self.metadata.penalized_norm
        penalized = slice(self.metadata.n_unpenalized, None)
        return compute_variation_norm(
            Spline(self.spline.terms[penalized], self.spline.coef[penalized])
        )
