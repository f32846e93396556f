"""The parser of `terms`."""

import pytest

import splinehal as sh
from splinehal.data.formula import SmoothTerm, parse_formula

COLUMNS = ["age", "sex", "id", "blood pressure", "年齢", "dose (mg/l)", "h", "2020"]


def test_all_term_types_are_parsed():
    text = "sex + sex:age + h(age, 年齢, order=2) + h(.) - id - 2020"
    formula = parse_formula(text, COLUMNS)
    assert formula.linear_terms == (("sex",), ("age", "sex"))
    assert formula.smooth_terms == (
        SmoothTerm(("age", "年齢"), False, {"order": 2}),
        SmoothTerm(has_wildcard=True),
    )
    assert formula.wildcard_columns == ("blood pressure", "dose (mg/l)", "h")


@pytest.mark.parametrize("name", COLUMNS)
def test_quotes_are_optional_unless_the_name_has_punctuation(name):
    tokens = [f"`{name}`", f"'{name}'"]
    if "(" not in name:
        tokens.append(name)
    for token in tokens:
        assert parse_formula(f" {token} ", COLUMNS).linear_terms == ((name,),)
        assert parse_formula(f"h( {token} )", COLUMNS).smooth_terms == (SmoothTerm((name,)),)


def test_option_values_are_parsed():
    text = "h(age, knots=[-1.5, 2e-3, .5, 1E+2], n_knots={1: 8, 2: all}, where={sex: 'a, b'})"
    assert parse_formula(text, COLUMNS).smooth_terms[0].options == {
        "knots": [-1.5, 0.002, 0.5, 100.0],
        "n_knots": {1: 8, 2: "all"},
        "where": {"sex": "a, b"},
    }


def test_wildcard_outside_h_expands_to_linear_terms():
    assert parse_formula("h(a) + . - c", list("abcd")).linear_terms == (("b",), ("d",))


def test_formula_with_only_exclusions_implies_a_smooth_wildcard():
    assert parse_formula("- c", list("abc")) == parse_formula("h(.) - c", list("abc"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "unexpected end"),
        ("age +", "unexpected end"),
        ("h(age", "unexpected end"),
        ("h()", "needs a column"),
        ("y ~ age", "only the right side"),
        ("weight", "'weight' is not a covariate"),
        ("log(age)", "only function is h"),
        ("age * sex", "not a covariate"),
        ("h(age) h(sex)", "expected '\\+' or '-'"),
        ("h(age, df=3)", "no option 'df'"),
        ("age:age", "repeats"),
        ("age - age", "both used and excluded"),
        ("h(age, where=sex)", "where= takes"),
        ("h(age, knots={[1]: 2})", "a key must be"),
        (3, "must be a formula"),
    ],
)
def test_invalid_formula_raises(text, message):
    with pytest.raises(sh.InputError, match=message) as exc_info:
        parse_formula(text, COLUMNS)
    assert exc_info.value.parameter == "terms"


@pytest.mark.parametrize("template", ["{}", "h({})", "h(age, order={})", "{} ~ age"])
def test_formula_is_never_evaluated(template, tmp_path):
    marker = tmp_path / "marker"
    with pytest.raises(sh.InputError):
        parse_formula(template.format(f"open({str(marker)!r}, 'w')"), COLUMNS)
    assert not marker.exists()
