"""Stored records of the built-in values of the parameter `family`."""

from splinehal.risks.families import (
    Binomial,
    Gamma,
    Gaussian,
    Huber,
    NegativeBinomial,
    Poisson,
    Probit,
    Quantile,
)
from splinehal.store.schema.record_type import RecordType, StoredFields


def _write_negative_binomial(family: NegativeBinomial) -> StoredFields:
    return {"dispersion": family.dispersion}


def _read_negative_binomial(stored: StoredFields) -> NegativeBinomial:
    return NegativeBinomial(dispersion=stored["dispersion"])


def _write_huber(family: Huber) -> StoredFields:
    return {"threshold": family.threshold}


def _read_huber(stored: StoredFields) -> Huber:
    return Huber(threshold=stored["threshold"])


def _write_quantile(family: Quantile) -> StoredFields:
    return {"level": family.q, "bandwidth": family.bandwidth}


def _read_quantile(stored: StoredFields) -> Quantile:
    return Quantile(q=stored["level"], bandwidth=stored["bandwidth"])


FAMILY_RECORD_TYPES = (
    RecordType("gaussian", Gaussian, lambda _: {}, lambda _: Gaussian()),
    RecordType("binomial", Binomial, lambda _: {}, lambda _: Binomial()),
    RecordType("probit", Probit, lambda _: {}, lambda _: Probit()),
    RecordType("poisson", Poisson, lambda _: {}, lambda _: Poisson()),
    RecordType("gamma", Gamma, lambda _: {}, lambda _: Gamma()),
    RecordType(
        "negative_binomial", NegativeBinomial, _write_negative_binomial, _read_negative_binomial
    ),
    RecordType("huber", Huber, _write_huber, _read_huber),
    RecordType("quantile", Quantile, _write_quantile, _read_quantile),
)
