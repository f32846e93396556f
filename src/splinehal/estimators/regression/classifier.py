"""Classification of two or more labels."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import type_of_target

from splinehal.data.frames import convert_to_finite_floats, validate_vector
from splinehal.estimators.docstrings import insert_shared_docs
from splinehal.estimators.inputs import FitInputs
from splinehal.estimators.regression.base import MeanEstimator, MeanFit
from splinehal.estimators.regression.diagnostics import Outcome
from splinehal.estimators.training import TrainingData
from splinehal.exceptions import InputError, Parameter, Phrase, TooLargeError
from splinehal.model.details import ClassificationDetails
from splinehal.model.fitted_model import FittedModel
from splinehal.model.outputs import OutputKind
from splinehal.risks.base import Risk
from splinehal.risks.families import describe_family, resolve_family
from splinehal.risks.links import LINKS
from splinehal.risks.multinomial import MultinomialRisk
from splinehal.risks.regression import RegressionRisk

MAX_CLASSES = 100


@insert_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class HALClassifier(ClassifierMixin, MeanEstimator):
    """Class probabilities as splines in the covariates.

    With two classes, inference is for the probability of the second. With more, its tables have a
    row for each class.

    Parameters
    ----------
    link : {"logit", "probit"}, default="logit"
        The link function. "probit" requires two classes.
    offset : str or int, default=None
        A column of `X` that is added to the function on the link scale. It requires two classes.
    {shared_parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    {importances}
    {shared_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from splinehal import HALClassifier
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-2, 2, (200, 1))
    >>> y = np.where(2 * X[:, 0] + rng.logistic(size=200) > 0, "yes", "no")
    >>> model = HALClassifier().fit(X, y)
    >>> model.predict([[-1.5], [1.5]]).tolist()
    ['no', 'yes']
    """

    link: str = "logit"
    offset: str | int | None = None

    def _get_role_columns(self) -> dict[str, Any]:
        return {"offset": self.offset}

    def _read_outcome(self, inputs: FitInputs, y: Any) -> np.ndarray:
        return _validate_labels(y, len(inputs.frame))

    def _select_fit(self, training: TrainingData, y: np.ndarray) -> MeanFit:
        family = resolve_family("binomial", self.link)
        classes, class_indices = _encode_labels(y, training.is_used)
        used_indices = class_indices[training.is_used]
        risk: Risk
        if len(classes) == 2:
            observed = used_indices[None].astype(float)
            risk = RegressionRisk(family, observed[0], training.offset)
            family_name = describe_family(family)["family"]
        elif family.link != "logit" or self.offset is not None:
            raise InputError(
                (
                    "The probit link and an offset need two classes, and ",
                    Parameter("y"),
                    f" has {len(classes)}.",
                )
            )
        else:
            risk = MultinomialRisk(used_indices, len(classes))
            observed = risk.indicators
            family_name = "multinomial"
        problem = training.build_problem(risk, class_indices, class_indices, can_boost=True)
        details = ClassificationDetails(family_name=family_name, classes=classes)
        outcome = Outcome(observed, family.link, details)
        return MeanFit(problem, training.select_fit(problem), outcome)

    @property
    def classes_(self) -> np.ndarray:
        """The sorted class labels."""
        return self._model.get_details(ClassificationDetails).classes

    @insert_shared_docs
    def decision_function(self, X: Any) -> np.ndarray:
        """Evaluate the function on the link scale.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            The linear predictor of the second of two classes, or of each of more than two.
        """
        return self._predict_rows(X, lambda eta: eta[0] if len(eta) == 1 else eta.T)

    @insert_shared_docs
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._predict_rows(X, partial(_compute_probabilities, self._model))

    @insert_shared_docs
    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_rows,)
            The class labels.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


def _compute_probabilities(model: FittedModel, eta: np.ndarray) -> np.ndarray:
    """Convert `eta`, of shape (n_outputs, n_rows), to shape (n_rows, n_classes)."""
    if model.output_kind is OutputKind.SOFTMAX:
        return softmax(eta, axis=0).T
    return LINKS[model.link].inverse(np.concatenate([-eta, eta])).T


def _validate_labels(y: Any, n_rows: int) -> np.ndarray:
    labels = validate_vector(y, "y", n_rows)
    if labels.dtype == object and pd.api.types.infer_dtype(labels) != "string":
        labels = pd.Series(labels).infer_objects().to_numpy()
    if labels.dtype.kind == "f":
        convert_to_finite_floats(labels, "y")
    target_type = type_of_target(labels, input_name="y")
    if target_type not in ("binary", "multiclass"):
        # scikit-learn's estimator checks require the words "Unknown label type".
        raise InputError(
            (
                "Unknown label type: ",
                Parameter("y"),
                f" is {target_type}, but labels must be all integers or all text.",
            ),
            ("For a numeric outcome or fractions, use ", Phrase.REGRESSOR, "."),
        )
    return labels


def _encode_labels(labels: np.ndarray, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes of the used rows, and the class index of every row."""
    classes = np.unique(labels[is_used])
    if len(classes) == 1:
        raise InputError(
            (Parameter("y"), f" has only one class, {classes.tolist()[0]!r}."),
            "A classifier needs two or more.",
        )
    if len(classes) > MAX_CLASSES:
        raise TooLargeError(
            (Parameter("y"), f" has {len(classes):,} classes, and the limit is {MAX_CLASSES}."),
            ("Merge some, or use ", Phrase.REGRESSOR, "."),
        )
    return classes, np.searchsorted(classes, labels)
