"""Stored records of a fitted model and its family-independent components."""

from splinehal.model.fitted_model import (
    Anova,
    AnovaComponent,
    CellSupport,
    Certificate,
    FitMetadata,
    FittedModel,
    InferenceState,
)
from splinehal.store.schema.record_type import RecordType, StoredFields


def _write_model(model: FittedModel) -> StoredFields:
    return {
        "schema": model.schema,
        "marginals": model.marginals,
        "link": model.link,
        "spline": model.spline,
        "certificate": model.certificate,
        "metadata": model.metadata,
        "details": model.details,
        "inference": model.inference,
        "axes": model.axes,
    }


def _read_model(stored: StoredFields) -> FittedModel:
    return FittedModel(
        schema=stored["schema"],
        marginals=stored["marginals"],
        link=stored["link"],
        spline=stored["spline"],
        certificate=stored["certificate"],
        metadata=stored["metadata"],
        details=stored["details"],
        inference=stored["inference"],
        axes=stored["axes"],
    )


def _write_certificate(certificate: Certificate) -> StoredFields:
    return {
        "converged": certificate.converged,
        "violation": certificate.violation,
        "description": certificate.covers,
    }


def _read_certificate(stored: StoredFields) -> Certificate:
    return Certificate(
        converged=stored["converged"],
        violation=stored["violation"],
        covers=stored["description"],
    )


def _write_metadata(metadata: FitMetadata) -> StoredFields:
    return {
        "n_rows": metadata.n_rows,
        "n_observations": metadata.n_observations,
        "is_weighted": metadata.is_weighted,
        "n_unpenalized": metadata.n_unpenalized,
        "alpha": metadata.alpha,
        "order": metadata.order,
        "max_degree": metadata.max_degree,
        "is_parametric": metadata.is_parametric,
        "step_columns": metadata.step_columns,
        "penalized_norm": metadata.penalized_norm,
        "cv_risk": metadata.cv_risk,
        "cv_errors": metadata.cv_errors,
        "cv_results": metadata.cv_results,
        "cv_path": metadata.cv_path,
        "importances": metadata.importances,
    }


def _read_metadata(stored: StoredFields) -> FitMetadata:
    return FitMetadata(
        n_rows=stored["n_rows"],
        n_observations=stored["n_observations"],
        is_weighted=stored["is_weighted"],
        n_unpenalized=stored["n_unpenalized"],
        alpha=stored["alpha"],
        order=stored["order"],
        max_degree=stored["max_degree"],
        is_parametric=stored["is_parametric"],
        step_columns=stored["step_columns"],
        penalized_norm=stored["penalized_norm"],
        cv_risk=stored["cv_risk"],
        cv_errors=stored["cv_errors"],
        cv_results=stored["cv_results"],
        cv_path=stored["cv_path"],
        importances=stored["importances"],
    )


def _write_inference(inference: InferenceState) -> StoredFields:
    return {
        "rule": inference.rule,
        "working_models": inference.working_models,
        "n_unpenalized": inference.n_unpenalized,
        "anova": inference.anova,
        "variance_profile": inference.variance_profile,
        "imputed": inference.imputed,
        "error_profile": inference.error_profile,
    }


def _read_inference(stored: StoredFields) -> InferenceState:
    return InferenceState(
        rule=stored["rule"],
        working_models=stored["working_models"],
        n_unpenalized=stored["n_unpenalized"],
        anova=stored["anova"],
        variance_profile=stored["variance_profile"],
        imputed=stored["imputed"],
        error_profile=stored["error_profile"],
    )


def _write_anova(anova: Anova) -> StoredFields:
    return {
        "components": anova.components,
        "residual_variables": anova.residual_variables,
        "residual_fraction": anova.residual_fraction,
    }


def _read_anova(stored: StoredFields) -> Anova:
    return Anova(
        components=stored["components"],
        residual_variables=stored["residual_variables"],
        residual_fraction=stored["residual_fraction"],
    )


def _write_anova_component(component: AnovaComponent) -> StoredFields:
    return {
        "variables": component.variables,
        "variance_fraction": component.variance_fraction,
        "terms": component.terms,
        "coef": component.coef,
        "covariance_factor": component.covariance_factor,
        "model_based_factor": component.model_based_factor,
        "support": component.support,
        "exact_spline": component.exact_spline,
    }


def _read_anova_component(stored: StoredFields) -> AnovaComponent:
    return AnovaComponent(
        variables=stored["variables"],
        variance_fraction=stored["variance_fraction"],
        terms=stored["terms"],
        coef=stored["coef"],
        covariance_factor=stored["covariance_factor"],
        model_based_factor=stored["model_based_factor"],
        support=stored["support"],
        exact_spline=stored["exact_spline"],
    )


def _write_cell_support(support: CellSupport) -> StoredFields:
    return {"edges": support.edges, "has_data": support.has_data}


def _read_cell_support(stored: StoredFields) -> CellSupport:
    return CellSupport(edges=stored["edges"], has_data=stored["has_data"])


MODEL_RECORD_TYPES = (
    RecordType("model", FittedModel, _write_model, _read_model),
    RecordType("certificate", Certificate, _write_certificate, _read_certificate),
    RecordType("metadata", FitMetadata, _write_metadata, _read_metadata),
    RecordType("inference", InferenceState, _write_inference, _read_inference),
    RecordType("anova", Anova, _write_anova, _read_anova),
    RecordType("anova_component", AnovaComponent, _write_anova_component, _read_anova_component),
    RecordType("cell_support", CellSupport, _write_cell_support, _read_cell_support),
)
