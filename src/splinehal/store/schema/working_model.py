"""Stored records of a working model, whose matrices are most of a model file."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from splinehal.model.working_model import BoostedTrees, Shrinkage, WorkingModel
from splinehal.store.schema.record_type import RecordType, StoredFields

# Stored in place of a model-based factor that equals `Shrinkage.posterior_factor`.
_POSTERIOR = "posterior"


def _pack_factor(factor: np.ndarray | None, posterior_factor: np.ndarray | None = None) -> Any:
    """Shorten a `factor` whose leading columns are triangular, or are `posterior_factor`.

    Those columns become their upper triangle as a vector, or a marker. Any further columns are the
    second item of a pair.
    """
    if factor is None:
        return None
    leading, trailing = np.hsplit(factor, [len(factor)])
    if posterior_factor is not None and np.array_equal(leading, posterior_factor):
        packed: Any = _POSTERIOR
    elif leading.shape == leading.T.shape and not np.tril(leading, -1).any():
        packed = leading[np.triu_indices(len(leading))]
    else:
        return factor
    return (packed, trailing) if trailing.size else packed


def _unpack_factor(stored: Any, shrinkage: Any = None) -> Any:
    match stored:
        case (str() | np.ndarray() as leading, np.ndarray() as trailing):
            return np.hstack([_unpack_factor(leading, shrinkage), trailing])
        case str() if stored == _POSTERIOR and isinstance(shrinkage, Shrinkage):
            return shrinkage.posterior_factor
    if not isinstance(stored, np.ndarray) or stored.ndim != 1:
        return stored
    order = math.isqrt(2 * len(stored))
    if order * (order + 1) != 2 * len(stored):
        raise ValueError("a packed covariance factor is not a triangle")
    factor = np.zeros((order, order), stored.dtype)
    factor[np.triu_indices(order)] = stored
    return factor


def _unpack_loadings(stored: Any, n_parameters: int) -> sparse.csr_array:
    """Build a matrix from its values, column indices and row offsets. None is the identity."""
    match stored:
        case None:
            return sparse.eye_array(n_parameters, format="csr")
        case (np.ndarray() as values, np.ndarray() as indices, np.ndarray() as offsets):
            if values.dtype.kind == "f" and indices.dtype.kind == offsets.dtype.kind == "i":
                shape = (offsets.size - 1, n_parameters)
                loadings = sparse.csr_array((values, indices, offsets), shape)
                loadings.check_format()
                return loadings
    raise ValueError("its loadings are not a sparse matrix")


def _write_working_model(working_model: WorkingModel) -> StoredFields:
    loadings = working_model.loadings
    shrinkage = working_model.shrinkage
    posterior_factor = None if shrinkage is None else shrinkage.posterior_factor
    return {
        "base": working_model.base,
        "terms": working_model.terms,
        "coef": working_model.coef,
        "debiased_coef": working_model.debiased_coef,
        "loadings": (loadings.data, loadings.indices.astype("<i4"), loadings.indptr),
        "covariance_factor": _pack_factor(working_model.covariance_factor),
        "model_based_factor": _pack_factor(working_model.model_based_factor, posterior_factor),
        "degrees_of_freedom": working_model.degrees_of_freedom,
        "n_effective_parameters": working_model.n_effective_parameters,
        "shrinkage": shrinkage,
        "remainder_variance": working_model.remainder_variance,
        "trees": working_model.trees,
    }


def _read_working_model(stored: StoredFields) -> WorkingModel:
    covariance_factor = _unpack_factor(stored["covariance_factor"])
    if not isinstance(covariance_factor, np.ndarray) or covariance_factor.ndim != 2:
        raise ValueError("its covariance factors are not matrices")
    return WorkingModel(
        base=stored["base"],
        terms=stored["terms"],
        coef=stored["coef"],
        debiased_coef=stored["debiased_coef"],
        loadings=_unpack_loadings(stored["loadings"], len(covariance_factor)),
        covariance_factor=covariance_factor,
        model_based_factor=_unpack_factor(stored["model_based_factor"], stored["shrinkage"]),
        degrees_of_freedom=stored["degrees_of_freedom"],
        n_effective_parameters=stored["n_effective_parameters"],
        shrinkage=stored["shrinkage"],
        remainder_variance=stored["remainder_variance"],
        trees=stored["trees"],
    )


def _write_trees(trees: BoostedTrees) -> StoredFields:
    return {
        "spline": trees.spline,
        "projection": trees.projection,
        "residual_variance": trees.residual_variance,
    }


def _read_trees(stored: StoredFields) -> BoostedTrees:
    return BoostedTrees(stored["spline"], stored["projection"], stored["residual_variance"])


def _write_shrinkage(shrinkage: Shrinkage) -> StoredFields:
    return {
        "parameters": shrinkage.parameters,
        "penalties": shrinkage.penalties,
        "inverse_factor": _pack_factor(shrinkage.inverse_factor),
        "noise_variances": shrinkage.noise_variances,
        "detection_limits": shrinkage.detection_limits,
    }


def _read_shrinkage(stored: StoredFields) -> Shrinkage:
    return Shrinkage(
        parameters=stored["parameters"],
        penalties=stored["penalties"],
        inverse_factor=_unpack_factor(stored["inverse_factor"]),
        noise_variances=stored["noise_variances"],
        detection_limits=stored["detection_limits"],
    )


WORKING_MODEL_RECORD_TYPES = (
    RecordType("working_model", WorkingModel, _write_working_model, _read_working_model),
    RecordType("shrinkage", Shrinkage, _write_shrinkage, _read_shrinkage),
    RecordType("boosted_trees", BoostedTrees, _write_trees, _read_trees),
)
