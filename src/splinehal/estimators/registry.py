"""The estimator class of each kind of fitted model, and the loading of model files."""

import os
from typing import Any

from splinehal.estimators.base import HALEstimator
from splinehal.estimators.density.conditional import HALConditionalDensity
from splinehal.estimators.density.estimator import HALDensity
from splinehal.estimators.regression.classifier import HALClassifier
from splinehal.estimators.regression.regressor import HALRegressor
from splinehal.estimators.spectrum.estimator import HALSpectrum
from splinehal.estimators.survival.estimator import HALHazard
from splinehal.exceptions import ModelFileError, format_list
from splinehal.model.details import (
    ClassificationDetails,
    ConditionalDensityDetails,
    DensityDetails,
    HazardDetails,
    RegressionDetails,
    SpectrumDetails,
)
from splinehal.model.fitted_model import ModelDetails
from splinehal.store.model_file import read_model

_ESTIMATOR_CLASSES: dict[type[ModelDetails], type[HALEstimator]] = {
    RegressionDetails: HALRegressor,
    ClassificationDetails: HALClassifier,
    DensityDetails: HALDensity,
    ConditionalDensityDetails: HALConditionalDensity,
    HazardDetails: HALHazard,
    SpectrumDetails: HALSpectrum,
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code in the file is executed.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    HALEstimator
        A fitted estimator of the class that was saved. It has no training rows, so
        `out_of_fold` is not available.

    Raises
    ------
    ModelFileError
        If the file is damaged, is not a model file, or needs a newer version of splinehal.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import splinehal as sh
    >>> X = np.linspace(0, 1, 50)[:, None]
    >>> model = sh.HALRegressor(order=1, n_knots=4).fit(X, np.sin(3 * X[:, 0]))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     model.save(f"{directory}/model.npz")
    ...     loaded = sh.load(f"{directory}/model.npz")
    >>> np.allclose(loaded.predict(X), model.predict(X))
    True
    """
    parameters, model = read_model(path)
    estimator = _ESTIMATOR_CLASSES[type(model.details)]()
    unknown_names = [name for name in parameters if name not in estimator.get_params()]
    if unknown_names:
        raise ModelFileError(
            f"{os.fspath(path)} has the unknown setting {format_list(unknown_names)}.",
            "Upgrade splinehal.",
        )
    estimator.set_params(**parameters)
    estimator.set_fitted_model(model)
    return estimator
