"""Stored records of the inference that is pooled over imputations of missing covariates."""

from splinehal.model.column_model import ColumnModel, Features
from splinehal.model.fitted_model import ImputedInference
from splinehal.store.schema.record_type import RecordType, StoredFields


def _write_imputed_inference(imputed: ImputedInference) -> StoredFields:
    return {
        "working_model": imputed.working_model,
        "n_unpenalized": imputed.n_unpenalized,
        "column_models": imputed.column_models,
    }


def _read_imputed_inference(stored: StoredFields) -> ImputedInference:
    return ImputedInference(
        working_model=stored["working_model"],
        n_unpenalized=stored["n_unpenalized"],
        column_models=stored["column_models"],
    )


def _write_column_model(model: ColumnModel) -> StoredFields:
    return {
        "variable": model.variable,
        "bin_indices": model.bin_indices,
        "features": model.features,
        "coef": model.coef,
    }


def _read_column_model(stored: StoredFields) -> ColumnModel:
    return ColumnModel(
        variable=stored["variable"],
        bin_indices=stored["bin_indices"],
        features=stored["features"],
        coef=stored["coef"],
    )


def _write_features(features: Features) -> StoredFields:
    return {"variables": features.variables, "codes": features.codes, "centers": features.centers}


def _read_features(stored: StoredFields) -> Features:
    return Features(variables=stored["variables"], codes=stored["codes"], centers=stored["centers"])


IMPUTATION_RECORD_TYPES = (
    RecordType(
        "imputed_inference", ImputedInference, _write_imputed_inference, _read_imputed_inference
    ),
    RecordType("column_model", ColumnModel, _write_column_model, _read_column_model),
    RecordType("column_features", Features, _write_features, _read_features),
)
