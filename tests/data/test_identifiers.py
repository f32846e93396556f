"""Identifier columns are recognized by their values and names, and covariates are not."""

import numpy as np
import pandas as pd
import pytest

import splinehal as sh
from splinehal.data.identifiers import find_identifier_columns

RNG = np.random.default_rng(0)
ROWS = np.arange(240)
SUBJECTS = ROWS // 4
RECORD_NUMBERS = 10**6 + RNG.choice(9 * 10**6, 240, replace=False)
DAYS = pd.date_range("2020-01-01", periods=240)


def format_codes(template, numbers):
    return [template.format(number) for number in numbers]


IDENTIFIERS = {
    **dict.fromkeys(["MRN", "SEQN", "rownames", "Unnamed: 0", "id", "order_id", "obs"], ROWS + 1),
    **dict.fromkeys(["patid", "Subject", "PatientID", "subject_no", "hhid"], SUBJECTS + 1),
    "USUBJID": format_codes("01-701-{:04}", SUBJECTS),
    "Medical Record Number": RECORD_NUMBERS,
    "random": RECORD_NUMBERS,
    "random_with_missing": np.where(ROWS % 9, RECORD_NUMBERS, np.nan),
    "random_nullable": pd.array(RECORD_NUMBERS, "Int64"),
    "random_as_text": format_codes("{}", RECORD_NUMBERS),
    "random_repeated": RECORD_NUMBERS[ROWS // 2],
    "sequence": 200_001 + ROWS,
    "sequence_sampled": 83_732 + RNG.choice(900, 240, replace=False),
    "sequence_repeated": 1001 + SUBJECTS,
    "code_repeated": format_codes("S-{:03}", SUBJECTS),
    "padded": format_codes("{:06}", ROWS),
    "hashed": format_codes("{:x}", RNG.integers(2**60, 2**62, 60)[SUBJECTS]),
    "name": format_codes("Name {}", ROWS),
}
COVARIATES = {
    "year": 1781 + ROWS,
    "time index": ROWS + 1,
    "period of a panel": ROWS % 30,
    "age": RNG.integers(18, 90, 240),
    "dose": RNG.choice(25 * np.arange(30), 240),
    "income": RNG.lognormal(12, 0.6, 240).round(),
    "uniform income": RNG.integers(20_000, 200_000, 240),
    "rounded price": 100 * RNG.integers(1000, 9999, 240),
    "count": RNG.poisson(100_000, 240),
    "narrow measurement": RNG.normal(101_325, 8, 240).round(),
    "coordinate": RNG.integers(4_500_000, 4_600_000, 240),
    "school": 100_001 + ROWS % 8,
    "site": format_codes("S{:02}", ROWS % 12),
    "diagnosis": format_codes("C{:02}", RNG.geometric(0.08, 240)),
    "Unix time": RNG.integers(1.6e9, 1.7e9, 240),
    "YYYYMMDD": DAYS.strftime("%Y%m%d").astype(int),
    "YYYYMM": 200_001 + ROWS // 12 * 100 + ROWS % 12,
    "spreadsheet date": 43_831 + ROWS,
    "date": DAYS,
    "date as text": DAYS.strftime("%d/%m/%Y"),
    "amount as text": format_codes("{} kg", ROWS),
    "number as text": format_codes("{}", ROWS),
    "fraction": RECORD_NUMBERS + 0.5,
    "category": pd.Categorical(RECORD_NUMBERS),
    "empty": np.full(240, np.nan),
    "objects": [[row] for row in ROWS],
}


def test_identifiers_are_found_in_any_row_order():
    frame = pd.DataFrame(IDENTIFIERS)
    for table in (frame, frame.sample(frac=0.8, random_state=0)):
        assert find_identifier_columns(table) == list(IDENTIFIERS)


@pytest.mark.parametrize("name", COVARIATES)
def test_covariate_is_not_flagged_even_without_its_name(name):
    frame = pd.DataFrame({name: COVARIATES[name], "x0": COVARIATES[name]})
    assert find_identifier_columns(frame) == []


def test_name_of_an_identifier_needs_matching_values():
    frame = pd.DataFrame(
        {
            **dict.fromkeys(["acid", "paid", "covid", "patients"], ROWS),
            **dict.fromkeys(["party_id", "pid", "subject"], ROWS % 7),
            **dict.fromkeys(["site_id", "row"], ROWS % 24),
            "case_number": RNG.geometric(0.01, 240),
            "ID": RNG.normal(size=240),
            "MRN": pd.Categorical(ROWS),
        }
    )
    assert find_identifier_columns(frame) == []


def test_name_of_a_covariate_overrides_ambiguous_values():
    frame = pd.DataFrame(dict.fromkeys(["house_price", "Population", "x"], RECORD_NUMBERS))
    assert find_identifier_columns(frame) == []


def test_identifier_is_excluded_from_a_model_unless_it_is_named():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"MRN": rng.integers(10**6, 10**7, 100), "age": rng.uniform(20, 80, 100)})
    y = X["age"] / 10 + rng.normal(size=100)
    with pytest.warns(sh.DataWarning, match="'MRN' looks like an identifier, and was left out"):
        model = sh.HALRegressor(terms=".").fit(X, y)
    assert list(model.coef_table()["term"]) == ["intercept", "age"]
    assert (model.predict(X) == model.predict(X[["age"]])).all()
    assert "MRN" in list(sh.HALRegressor(terms="MRN + .").fit(X, y).coef_table()["term"])
