"""Stored records of the column encoding and the spline basis."""

from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import Spline, Terms
from splinehal.data.axes import Axis
from splinehal.data.columns import Column
from splinehal.data.schema import Schema
from splinehal.store.schema.record_type import RecordType, StoredFields


def _write_column(column: Column) -> StoredFields:
    return {
        "name": column.name,
        "kind": column.kind,
        "low": column.low,
        "high": column.high,
        "fill_value": column.fill_value,
        "levels": column.levels,
        "has_missing": column.has_missing,
        "breakpoints": column.breakpoints,
        "time_zone": column.time_zone,
    }


def _read_column(stored: StoredFields) -> Column:
    return Column(
        name=stored["name"],
        kind=stored["kind"],
        low=stored["low"],
        high=stored["high"],
        fill_value=stored["fill_value"],
        levels=stored["levels"],
        has_missing=stored["has_missing"],
        breakpoints=stored["breakpoints"],
        time_zone=stored["time_zone"],
    )


def _write_schema(schema: Schema) -> StoredFields:
    return {
        "columns": schema.columns,
        "input_names": schema.input_names,
        "has_feature_names": schema.has_column_names,
        "offset_name": schema.offset_name,
        "ignored_names": schema.ignored_names,
        "linear_indices": schema.linear_indices,
    }


def _read_schema(stored: StoredFields) -> Schema:
    return Schema(
        columns=stored["columns"],
        input_names=stored["input_names"],
        has_column_names=stored["has_feature_names"],
        offset_name=stored["offset_name"],
        ignored_names=stored["ignored_names"],
        linear_indices=stored["linear_indices"],
    )


def _write_axis(axis: Axis) -> StoredFields:
    return {
        "variable": axis.variable,
        "edges": axis.edges,
        "scaled_edges": axis.scaled_edges,
        "tail_lengths": axis.tails,
        "support": axis.support,
        "point_mass_widths": axis.point_mass_widths,
    }


def _read_axis(stored: StoredFields) -> Axis:
    return Axis(
        variable=stored["variable"],
        edges=stored["edges"],
        scaled_edges=stored["scaled_edges"],
        tails=stored["tail_lengths"],
        support=stored["support"],
        point_mass_widths=stored["point_mass_widths"],
    )


def _write_marginal(marginal: Marginal) -> StoredFields:
    """The exact distribution of the training values is never stored."""
    return {
        "values": marginal.values,
        "probabilities": marginal.mass,
        "is_category": marginal.is_category,
        "is_axis": marginal.is_axis,
        "is_outcome": marginal.is_outcome,
        "is_group_mean": marginal.is_group_mean,
    }


def _read_marginal(stored: StoredFields) -> Marginal:
    return Marginal(
        values=stored["values"],
        mass=stored["probabilities"],
        is_category=stored["is_category"],
        is_axis=stored["is_axis"],
        is_outcome=stored["is_outcome"],
        is_group_mean=stored["is_group_mean"],
    )


def _write_terms(terms: Terms) -> StoredFields:
    return {
        "atoms": terms.atoms,
        "factors": terms.factors,
        "output_indices": terms.output_indices,
    }


def _read_terms(stored: StoredFields) -> Terms:
    return Terms(
        atoms=stored["atoms"],
        factors=stored["factors"],
        output_indices=stored["output_indices"],
    )


def _write_spline(spline: Spline) -> StoredFields:
    return {"terms": spline.terms, "coef": spline.coef}


def _read_spline(stored: StoredFields) -> Spline:
    return Spline(terms=stored["terms"], coef=stored["coef"])


BASIS_RECORD_TYPES = (
    RecordType("column", Column, _write_column, _read_column),
    RecordType("schema", Schema, _write_schema, _read_schema),
    RecordType("axis", Axis, _write_axis, _read_axis),
    RecordType("marginal", Marginal, _write_marginal, _read_marginal),
    RecordType("terms", Terms, _write_terms, _read_terms),
    RecordType("spline", Spline, _write_spline, _read_spline),
)
