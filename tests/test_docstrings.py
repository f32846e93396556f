"""The public API has complete numpydoc docstrings, whose examples run."""

import doctest
import inspect
import re
import warnings

import pytest
from sklearn.base import BaseEstimator
from sklearn.utils import estimator_html_repr

import splinehal
import splinehal.causal
from splinehal.estimators.base import HALEstimator

# This is the parser that scikit-learn's HTML repr uses. Older releases lack it.
docscrape = pytest.importorskip("sklearn.externals._numpydoc.docscrape")


def collect_top_level_objects():
    objects = {"HALEstimator": HALEstimator}
    for module in (splinehal, splinehal.causal):
        for name in module.__all__:
            value = getattr(module, name)
            if not inspect.ismodule(value):
                objects[name] = value
    return objects


def collect_public_methods(classes):
    """Return the methods that splinehal defines for `classes`, except package-internal ones."""
    methods = {}
    for cls in classes:
        for name, method in inspect.getmembers(cls, inspect.isroutine):
            is_splinehal = (getattr(method, "__module__", None) or "").startswith("splinehal.")
            is_private = name.startswith("_") or ":meta private:" in (inspect.getdoc(method) or "")
            if is_splinehal and not is_private:
                methods[method.__qualname__] = method
    return methods


def get_parameter_names(callable_object):
    if inspect.isclass(callable_object) and not inspect.isfunction(callable_object.__init__):
        return []
    parameters = inspect.signature(callable_object).parameters
    return [name for name in parameters if name != "self"]


def parse_docstring(documented):
    docstring = inspect.getdoc(documented)
    assert docstring, "There is no docstring."
    return docscrape.NumpyDocString(docstring)


TOP_LEVEL = collect_top_level_objects()
CLASSES = {name: value for name, value in TOP_LEVEL.items() if inspect.isclass(value)}
ESTIMATORS = {name: cls for name, cls in CLASSES.items() if issubclass(cls, BaseEstimator)}
FUNCTIONS = {name: value for name, value in TOP_LEVEL.items() if name not in CLASSES}
ROUTINES = FUNCTIONS | collect_public_methods(CLASSES.values())
# Users catch exceptions and receive causal results, but construct neither.
CONSTRUCTED_CLASSES = {
    name: cls
    for name, cls in CLASSES.items()
    if not issubclass(cls, Exception) and not cls.__module__.startswith("splinehal.causal")
}
CALLABLES = CONSTRUCTED_CLASSES | ROUTINES
WITH_EXAMPLES = {
    name: value for name, value in (TOP_LEVEL | ROUTINES).items() if ">>>" in (value.__doc__ or "")
}


@pytest.mark.parametrize("name", TOP_LEVEL | ROUTINES)
def test_docstring_has_summary_and_no_placeholder(name):
    documented = (TOP_LEVEL | ROUTINES)[name]
    assert parse_docstring(documented)["Summary"]
    assert not re.findall(r"^\s*\{\w+\}$", inspect.getdoc(documented), re.MULTILINE)


@pytest.mark.parametrize("name", CALLABLES)
def test_documented_parameters_match_signature(name):
    entries = parse_docstring(CALLABLES[name])["Parameters"]
    documented_names = [entry.name.lstrip("*") for entry in entries]
    assert sorted(documented_names) == sorted(get_parameter_names(CALLABLES[name]))
    for entry in entries:
        assert entry.desc, f"{entry.name} has no description."
        assert entry.type or entry.name.startswith("*"), f"{entry.name} has no type."


@pytest.mark.parametrize("name", ROUTINES)
def test_return_value_is_documented(name):
    returns_value = inspect.signature(ROUTINES[name]).return_annotation not in (None, "None")
    assert bool(parse_docstring(ROUTINES[name])["Returns"]) == returns_value


@pytest.mark.parametrize("name", ESTIMATORS)
def test_fitted_properties_are_documented(name):
    cls = ESTIMATORS[name]
    documented_names = {entry.name for entry in parse_docstring(cls)["Attributes"]}
    fitted_names = {member for member in dir(cls) if re.fullmatch(r"[a-z]\w*_", member)}
    assert fitted_names <= documented_names


@pytest.mark.parametrize("name", ESTIMATORS)
def test_html_repr_does_not_warn(name):
    with warnings.catch_warnings(action="error"):
        assert name in estimator_html_repr(ESTIMATORS[name]())


def test_estimators_and_functions_have_examples():
    assert (ESTIMATORS | FUNCTIONS).keys() - WITH_EXAMPLES.keys() == {"HALEstimator"}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_give_documented_output(name):
    docstring = inspect.getdoc(WITH_EXAMPLES[name])
    test = doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    report = []
    assert runner.run(test, out=report.append).failed == 0, "".join(report)
