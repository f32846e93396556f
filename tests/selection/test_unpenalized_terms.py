"""An error about unpenalized terms names the columns that cause it, and no others."""

import re

import numpy as np
import pandas as pd
import pytest
import samples

import splinehal as sh

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 4)), columns=list("abcd"))
X["site"] = RNG.choice(list("xyz"), 200)
X["sex"] = RNG.choice(list("fm"), 200)
RANDOM_LABELS = RNG.random(200) < 0.6
# One cell of the interaction of `sex` and `site`.
IS_IN_CELL = (X["site"] == "z") & (X["sex"] == "m")


def get_terms_in_error(estimator, table, y):
    """Return the quoted names in the `InputError` that the fit must raise."""
    with pytest.raises(sh.InputError) as error:
        estimator.fit(table, y)
    return re.findall(r"'([^']+)'", str(error.value))


@pytest.mark.parametrize(
    ("terms", "y", "expected"),
    [
        (".", RANDOM_LABELS & (X["site"] != "z"), ["site"]),
        (".", X["b"] > X["d"], ["b", "d"]),
        ("a:site + a + site", RANDOM_LABELS & (X["site"] != "z"), ["site"]),
        ("a + sex + site + sex:site", RANDOM_LABELS & ~IS_IN_CELL, ["sex:site"]),
    ],
)
def test_separation_error_names_the_separating_terms(terms, y, expected):
    assert get_terms_in_error(sh.HALClassifier(terms=terms), X, y) == expected


@pytest.mark.parametrize("proportional", [True, False])
def test_hazard_error_names_the_column_of_a_level_without_events(proportional):
    y = sh.events(np.exp(X["a"] / 4 + X["c"]), RANDOM_LABELS & (X["site"] != "z"))
    model = sh.HALHazard(proportional=proportional, terms="a + b + site")
    assert get_terms_in_error(model, X, y) == ["site"]


@pytest.mark.parametrize(
    ("terms", "table", "expected"),
    [
        (".", X.assign(a=X["b"] + X["d"]), ["d", "a", "b"]),
        ("a + sex + site + sex:site", X[~IS_IN_CELL], ["sex:site"]),
        ("a:b + a + b", X.assign(b=1.0), ["a:b", "b"]),
        ("a + b + c + d", X[:4], []),
    ],
    ids=["collinear", "empty cell", "constant", "too few rows"],
)
def test_rank_error_names_the_dependent_terms(terms, table, expected):
    y = np.arange(len(table)) % 3
    assert get_terms_in_error(sh.HALRegressor(terms=terms), table, y) == expected


def test_separating_linear_term_beside_a_smooth_term_raises():
    table = samples.make_uniform_features(100)
    with pytest.raises(sh.InputError, match="'a' separate"):
        sh.HALClassifier(terms="a + h(b)").fit(table, table["a"] > 0.5)


def test_collinear_linear_term_raises():
    table, y = samples.make_dataset()
    table["total"] = table["a"] + table["b"]
    with pytest.raises(sh.InputError, match="'total' is collinear"):
        sh.HALRegressor(terms="a + b + total").fit(table, y)
