"""Invalid data, parameters and queries raise an error whose message identifies the cause."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
import samples
from sklearn.exceptions import NotFittedError

import splinehal as sh

X, Y = samples.make_mixed_dataset(n_rows=120)
COUNTS = np.arange(120) % 5
LABELS = np.arange(120) % 3
CORRUPTED_ROW = 7
# With two leading zeros, the column would be detected as an identifier and dropped instead.
ZERO_PADDED_NUMBERS = [f"{number:04}" for number in range(100, 220)]


def corrupt_row(values, invalid_value):
    """Return a copy of `values` that has `invalid_value` at the index `CORRUPTED_ROW`."""
    values = np.array(values, object if isinstance(invalid_value, str) else float)
    values[CORRUPTED_ROW] = invalid_value
    return values


def build_cases(*cases):
    """Return pytest parameters whose IDs are their last elements, the message patterns."""
    return [pytest.param(*case, id=case[-1]) for case in cases]


@pytest.fixture(scope="module")
def model():
    return sh.HALRegressor(order=1, max_degree=1, n_knots=4).fit(X, Y)


@pytest.mark.parametrize("estimator_class", [sh.HALRegressor, sh.HALClassifier])
@pytest.mark.parametrize(
    ("fit_args", "pattern"),
    build_cases(
        ({"X": X.assign(a=corrupt_row(X["a"], np.inf))}, "'a' is infinite.* row 7"),
        ({"X": X.assign(a=corrupt_row(X["a"], "<5"))}, "'a' must hold numbers, but has '<5'"),
        ({"X": X.assign(a=ZERO_PADDED_NUMBERS)}, "'a' holds numbers as text"),
        ({"X": X.assign(a=X["a"] * 1j)}, "'a' holds complex"),
        (
            {"X": pd.DataFrame({"id": [f"p{index}" for index in range(120)]})},
            "'id'.* like an identifier",
        ),
        ({"X": X[["a", "a"]]}, "More than one column is named 'a'"),
        ({"X": X[:0], "y": LABELS[:0]}, "X is empty"),
        ({"X": X[:1], "y": LABELS[:1]}, "Too few rows"),
        ({"X": X[:4], "y": LABELS[:4]}, "4 sample.* 5 folds"),
        ({"y": corrupt_row(LABELS, np.nan)}, "y is missing.* row 7"),
        ({"y": corrupt_row(LABELS, -np.inf)}, "y is infinite.* row 7"),
        ({"y": LABELS[1:]}, "120 rows but y has 119"),
        ({"y": np.c_[LABELS, LABELS]}, "y must be one column"),
        ({"y": None}, "y is None"),
        ({"sample_weight": corrupt_row(COUNTS, -1)}, "sample_weight is negative in row 7"),
        ({"sample_weight": corrupt_row(COUNTS, np.nan)}, "sample_weight is missing"),
        ({"sample_weight": 0 * COUNTS}, "Every sample_weight is zero"),
        ({"sample_weight": COUNTS[1:]}, "sample_weight has 119"),
        ({"groups": COUNTS[1:]}, "groups has 119"),
        ({"groups": corrupt_row(COUNTS, np.nan)}, "groups is missing"),
        ({"groups": COUNTS % 2}, "2 cluster"),
    ),
)
def test_invalid_fit_data_raises(estimator_class, fit_args, pattern):
    with pytest.raises(sh.InputError, match=pattern):
        estimator_class().fit(**{"X": X, "y": LABELS} | fit_args)


@pytest.mark.parametrize(
    ("estimator", "y", "pattern"),
    build_cases(
        (sh.HALClassifier(), ["ill"] * 120, "only one class, 'ill'"),
        (sh.HALClassifier(), Y, "use HALRegressor"),
        (sh.HALClassifier(), np.arange(120) % 110, "110 classes"),
        (sh.HALClassifier(), np.array([1, "a"] * 60, object), "all integers or all text"),
        (sh.HALClassifier(link="probit"), LABELS, "need two classes"),
        (sh.HALClassifier(link="log"), LABELS > 0, "'logit' or 'probit'"),
        (sh.HALClassifier(variance="density"), LABELS, "at most two classes"),
        (sh.HALRegressor(), X["site"], "y must hold numbers"),
        (sh.HALRegressor(), 1e200 * Y, "Rescale"),
        (sh.HALRegressor(family="poisson"), corrupt_row(COUNTS, -1), "negative in row 7"),
        (sh.HALRegressor(family="poisson"), 0 * Y, "0 in every row"),
        (sh.HALRegressor(family="gamma"), COUNTS, "not positive"),
        (sh.HALRegressor(family="binomial"), COUNTS, "outside 0 to 1"),
        (sh.HALRegressor(family="binomial", trials="a"), COUNTS, "outside 0 to 'a'"),
        (sh.HALRegressor(family="poisson", inverse_variance=True), COUNTS, "only to the Gaussian"),
    ),
)
def test_outcome_incompatible_with_estimator_raises(estimator, y, pattern):
    with pytest.raises(sh.InputError, match=pattern):
        estimator.fit(X, y)


@pytest.mark.parametrize(
    ("params", "pattern"),
    build_cases(
        ({"order": 4}, "order must be"),
        ({"order": []}, "empty list"),
        ({"order": {"age": 1}}, "'age', which is not a covariate"),
        ({"max_degree": 0}, "max_degree must be"),
        ({"n_knots": 2.5}, "n_knots must be"),
        ({"knots": 10}, "use n_knots"),
        ({"knots": {"a": [40]}}, "within its range"),
        ({"knots": {"site": [1]}}, "'site', which has no spline"),
        ({"knots": {"a": [0.5]}, "terms": "a + h(b)"}, "'a', which has no spline"),
        ({"alpha": -1}, "alpha must be"),
        ({"alpha": 0.1, "norm_bound": 1}, "not both"),
        ({"alpha": 0.1, "method": "sieve"}, "has no penalty"),
        ({"method": "ridge"}, "method must be one of"),
        ({"relax_at": "lasso"}, "only with method='relaxed'"),
        ({"sieve": "sparse"}, "only with method='sieve'"),
        ({"drop_edges": 1, "method": "sieve"}, "needs a penalty"),
        ({"family": "normal"}, "family must be one of"),
        ({"link": "log"}, "does not go with this family"),
        ({"offset": "exposure"}, "'exposure' is not one"),
        ({"offset": Y}, "not values"),
        ({"offset": "site"}, "offset 'site' must hold numbers"),
        ({"trials": "a"}, "only with family='binomial'"),
        ({"inference": "bootstrap"}, "inference must be one of"),
        ({"variance": "HC3"}, "variance must be one of"),
        ({"weight_type": "count"}, "weight_type must be one of"),
        ({"cv": 1}, "cv must be"),
        ({"cv": [([0, 1], [500])]}, "usable"),
        ({"cv": []}, "no splits"),
        ({"terms": "a:b"}, "in terms too"),
        ({"terms": "h(a, order=7)"}, "order must be 'auto'"),
        ({"terms": "h(a, monotone=up)"}, "monotone must be one of"),
        ({"terms": "h(a, b, monotone=increasing)"}, "takes one column"),
        ({"terms": "h(site, monotone=increasing)"}, "is a category"),
        ({"terms": "a + h(a, monotone=increasing)"}, "free in another"),
        ({"terms": "h(a, monotone=increasing)", "method": "sieve"}, "needs method='lasso'"),
        ({"terms": "h(a, where={site: south})"}, "unknown level 'south'"),
        ({"terms": "h(a, where={b: 0.5})"}, "where= needs"),
    ),
)
def test_invalid_parameter_raises(params, pattern):
    with pytest.raises(sh.InputError, match=pattern):
        sh.HALRegressor(**params).fit(X, Y)


def test_missing_covariate_raises_when_missing_is_error():
    with pytest.raises(sh.InputError, match="'a' is missing.* row 7"):
        sh.HALRegressor(missing="error").fit(X.assign(a=corrupt_row(X["a"], np.nan)), Y)


@pytest.mark.parametrize(
    ("family_class", "value"), [(sh.Quantile, 1.0), (sh.Huber, -1), (sh.NegativeBinomial, 0)]
)
def test_invalid_family_parameter_raises(family_class, value):
    with pytest.raises(sh.InputError, match=f"must .* not {value}"):
        family_class(value)


@pytest.mark.parametrize(
    ("shape", "params"),
    [
        ((50, 200), {"max_degree": 5}),
        ((300, 12), {"max_degree": 6, "n_knots": 100}),
        ((12_000, 2), {"max_degree": 2, "n_knots": 2000}),
        ((300, 5), {"max_degree": 3, "n_knots": 30, "method": "sieve"}),
    ],
    ids=["column subsets", "terms", "single interaction", "sieve"],
)
def test_basis_exceeding_memory_limit_raises_before_scanning(shape, params, monkeypatch):
    monkeypatch.setattr(
        "splinehal.basis.scan.scanner.Scanner.scan",
        lambda *_: pytest.fail("Scanner.scan was called"),
    )
    values = np.random.default_rng(0).uniform(size=shape)
    with pytest.raises(sh.TooLargeError, match="Lower .*max_degree"):
        sh.HALRegressor(order=1, **params).fit(values, values[:, 0])


def test_too_many_levels_raises():
    frame = pd.DataFrame({"code": pd.Categorical(np.arange(3000) % 1500)})
    with pytest.raises(sh.TooLargeError, match="'code' has 1,500 levels"):
        sh.HALRegressor().fit(frame, np.arange(3000))


@pytest.mark.parametrize("method_name", ["predict", "confint", "average"])
@pytest.mark.parametrize(
    ("frame", "pattern"),
    build_cases(
        (X.drop(columns="b"), "lacks the column 'b'"),
        (X.assign(extra=1), "not fitted with the column 'extra'"),
        (X.assign(site=corrupt_row(X["site"], "south")), "unknown level 'south' in row 7"),
        (X.assign(a=corrupt_row(X["a"], np.nan)), "'a' had no missing values in training"),
        (X.assign(a=corrupt_row(X["a"], np.inf)), "'a' is infinite"),
        (X.assign(a=pd.Timestamp("2024-01-01")), "now holds dates"),
        (np.zeros((3, 2)), "2 features.* expecting 4"),
    ),
)
def test_invalid_prediction_data_raises(model, method_name, frame, pattern):
    strict_model = copy(model).set_params(handle_unknown="error")
    with pytest.raises(sh.InputError, match=pattern):
        getattr(strict_model, method_name)(frame)


@pytest.mark.parametrize(
    ("query", "pattern"),
    build_cases(
        (lambda model: model.confint(X, level=95), "level must lie"),
        (lambda model: model.confint(X, scale="odds"), "scale must be one of"),
        (lambda model: model.confint(X, simultaneous="yes"), "simultaneous must be one of"),
        (lambda model: model.derivative(X, "age"), "wrt names 'age'"),
        (lambda model: model.derivative(X, "site"), "has no slope"),
        (lambda model: model.average(X, [0, 1]), "values by column"),
        (lambda model: model.average(X, {"a": []}), "no values for 'a'"),
        (lambda model: model.average(X, {"site": "south"}), "unknown level 'south'"),
        (lambda model: model.average(X, by="ward"), "'ward' is not one"),
        (lambda model: model.contrast(X, {"a": 1}, {"a": [0, 1]}), "at most one value"),
        (lambda model: model.contrast(X, {"a": 0.5}, scale="odds_ratio"), "model of a probability"),
        (lambda model: model.contrast(X, {"a": 0.9}, scale="ratio"), "positive means"),
        (lambda model: model.functional(X, lambda _: np.nan), "finite numbers"),
        (lambda model: model.anova(measure="uniform"), "measure must be one of"),
    ),
)
def test_invalid_query_argument_raises(model, query, pattern):
    with pytest.raises(sh.InputError, match=pattern):
        query(model)


def test_confint_requires_fit_with_inference():
    with pytest.raises(NotFittedError):
        sh.HALRegressor().confint(X)
    with pytest.raises(sh.InputError, match="inference=False"):
        sh.HALRegressor(terms="a", inference=False).fit(X, Y).confint(X)
