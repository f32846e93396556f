"""Stored records of the details of each model family."""

from splinehal.model.details import (
    ClassificationDetails,
    ConditionalDensityDetails,
    DensityDetails,
    HazardDetails,
    RegressionDetails,
    SpectrumDetails,
)
from splinehal.store.schema.record_type import RecordType, StoredFields


def _write_regression_details(details: RegressionDetails) -> StoredFields:
    return {
        "outcome_name": details.outcome_name,
        "family_name": details.family_name,
        "family_parameters": details.family_parameters,
        "calibration": details.calibration,
    }


def _read_regression_details(stored: StoredFields) -> RegressionDetails:
    return RegressionDetails(
        outcome_name=stored["outcome_name"],
        family_name=stored["family_name"],
        family_parameters=stored["family_parameters"],
        calibration=stored["calibration"],
    )


def _write_classification_details(details: ClassificationDetails) -> StoredFields:
    return {
        "outcome_name": details.outcome_name,
        "family_name": details.family_name,
        "classes": details.classes,
        "calibration": details.calibration,
    }


def _read_classification_details(stored: StoredFields) -> ClassificationDetails:
    return ClassificationDetails(
        outcome_name=stored["outcome_name"],
        family_name=stored["family_name"],
        classes=stored["classes"],
        calibration=stored["calibration"],
    )


def _write_density_details(details: DensityDetails) -> StoredFields:
    return {
        "outcome_name": details.outcome_name,
        "conditional_factors": details.conditional_factors,
    }


def _read_density_details(stored: StoredFields) -> DensityDetails:
    return DensityDetails(
        outcome_name=stored["outcome_name"], conditional_factors=stored["conditional_factors"]
    )


def _write_conditional_density_details(details: ConditionalDensityDetails) -> StoredFields:
    return {
        "outcome_name": details.outcome_name,
        "location_model": details.location_model,
        "scale_model": details.scale_model,
    }


def _read_conditional_density_details(stored: StoredFields) -> ConditionalDensityDetails:
    return ConditionalDensityDetails(
        outcome_name=stored["outcome_name"],
        location_model=stored["location_model"],
        scale_model=stored["scale_model"],
    )


def _write_hazard_details(details: HazardDetails) -> StoredFields:
    return {
        "outcome_name": details.outcome_name,
        "time_origin": details.time_origin,
        "n_events": details.n_events,
        "is_proportional": details.is_proportional,
        "causes": details.causes,
        "is_recurrent": details.is_recurrent,
        "proportionality": details.proportionality,
        "mark_model": details.mark_model,
    }


def _read_hazard_details(stored: StoredFields) -> HazardDetails:
    return HazardDetails(
        outcome_name=stored["outcome_name"],
        time_origin=stored["time_origin"],
        n_events=stored["n_events"],
        is_proportional=stored["is_proportional"],
        causes=stored["causes"],
        is_recurrent=stored["is_recurrent"],
        proportionality=stored["proportionality"],
        mark_model=stored["mark_model"],
    )


def _write_spectrum_details(details: SpectrumDetails) -> StoredFields:
    return {
        "outcome_name": details.outcome_name,
        "sampling_frequency": details.sampling_frequency,
        "series_length": details.series_length,
        "lines": details.lines,
    }


def _read_spectrum_details(stored: StoredFields) -> SpectrumDetails:
    return SpectrumDetails(
        outcome_name=stored["outcome_name"],
        sampling_frequency=stored["sampling_frequency"],
        series_length=stored["series_length"],
        lines=stored["lines"],
    )


DETAILS_RECORD_TYPES = (
    RecordType(
        "regression", RegressionDetails, _write_regression_details, _read_regression_details
    ),
    RecordType(
        "classification",
        ClassificationDetails,
        _write_classification_details,
        _read_classification_details,
    ),
    RecordType("density", DensityDetails, _write_density_details, _read_density_details),
    RecordType(
        "conditional_density",
        ConditionalDensityDetails,
        _write_conditional_density_details,
        _read_conditional_density_details,
    ),
    RecordType("hazard", HazardDetails, _write_hazard_details, _read_hazard_details),
    RecordType("spectrum", SpectrumDetails, _write_spectrum_details, _read_spectrum_details),
)
