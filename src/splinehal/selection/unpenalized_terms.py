"""Builds the unpenalized terms of a formula, and checks that their fit is unique and finite."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence

from splinehal.basis.atoms import make_linear_atoms
from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms, merge_terms
from splinehal.data.coarsening import MIN_GROUP_SIZE
from splinehal.data.formula import Formula
from splinehal.data.schema import Schema
from splinehal.exceptions import InputError, Parameter, format_list
from splinehal.risks.fold_weights import FoldWeights
from splinehal.selection.problem import Problem
from splinehal.solver.newton import minimize_newton
from splinehal.utils.linalg import compute_inverse_factor

# The basis functions of each linear term of a formula, keyed by the names of its columns.
Products = dict[tuple[str, ...], Terms]


def build_unpenalized_terms(
    formula: Formula,
    missing_indicators: Sequence[int],
    schema: Schema,
    problem: Problem,
    uses_folds: bool,
) -> Terms:
    """Build the intercept, the formula's linear terms, and the `missing_indicators`.

    An indicator is omitted, and so remains penalized, if its coefficient would be infinite or if
    it would fit the outcomes of a few rows exactly.
    """
    products = {
        names: _build_product(names, formula, schema, problem) for names in formula.linear_terms
    }
    terms = _merge_with_intercept(products.values())
    if products:
        _check_rank(products, problem)
        _check_separation(products, problem)

    def is_eligible(variable: int) -> bool:
        if schema.variables[variable].column.name not in formula.wildcard_columns:
            return True
        min_group_size = problem.marginals[variable].mass.min() * problem.n_observations
        return min_group_size > MIN_GROUP_SIZE - 0.5

    indicators = list(filter(is_eligible, missing_indicators))
    training_sets = [problem.full_sample_weights]
    if indicators and uses_folds and problem.risk.can_separate:
        train = problem.folds.train
        training_sets += [train.get_fold(fold_index) for fold_index in range(len(train))]
    max_indicators = problem.n_observations // problem.config.min_rows_per_missing_indicator
    for variable in indicators[:max_indicators]:
        indicator = Terms.from_tensor_product(
            [make_linear_atoms(variable, problem.marginals[variable])]
        )
        extended_terms = merge_terms([terms, indicator])[0]
        if _has_full_rank(extended_terms, problem) and not any(
            _has_separation(extended_terms, problem, weights) for weights in training_sets
        ):
            terms = extended_terms
    return terms


def _build_product(
    names: tuple[str, ...], formula: Formula, schema: Schema, problem: Problem
) -> Terms:
    """Build the basis functions of the linear term in the columns `names`.

    An interaction requires its lower-order terms. The basis has its origin at each column's
    minimum, so without them it would not span the same functions as the raw product.
    """
    variables = sorted(schema.get_column_index(name, "terms") for name in names)
    label = ":".join(names)
    for variable in variables:
        if problem.marginals[variable].is_constant:
            raise InputError(
                f"The term {label!r} has a constant column, {schema.variables[variable].name!r}.",
                "Leave it out.",
            )
    if len(names) > 1:
        for name in names:
            lower_term = tuple(other for other in names if other != name)
            is_required = schema.get_column_index(name, "terms") in problem.required_variables
            if lower_term not in formula.linear_terms and not is_required:
                cause = f"The term {label!r} needs {':'.join(lower_term)!r} in "
                raise InputError((cause, Parameter("terms"), " too."))
    return Terms.from_tensor_product(
        [make_linear_atoms(variable, problem.marginals[variable]) for variable in variables]
    )


def _has_separation(terms: Terms, problem: Problem, fold_weights: FoldWeights) -> bool:
    risk = problem.risk
    null_spline = problem.build_null_spline(terms.repeat_for_outputs(risk.unpenalized_outputs))
    return (
        risk.can_separate
        and minimize_newton(risk, problem.design, fold_weights, null_spline).separated
    )


def _has_full_rank(terms: Terms, problem: Problem) -> bool:
    gram = Design(problem.design.values).compute_gram(terms, 0, problem.design_weights)
    return compute_inverse_factor(gram).shape[1] == len(terms)


def _merge_with_intercept(blocks: Iterable[Terms]) -> Terms:
    return merge_terms([Terms.from_tensor_product([]), *blocks])[0]


def _find_minimal_subset(products: Products, is_invalid: Callable[[Terms], bool]) -> list[str]:
    """Return the labels of a minimal subset of `products` that `is_invalid`, in formula order.

    `is_invalid` must hold for all of `products` together. Each member costs one bisection. An
    interaction is tested together with its lower-order terms, which are not reported.
    """
    candidates = sorted(products, key=len)
    required: list[tuple[str, ...]] = []

    def is_prefix_invalid(length: int) -> bool:
        selected = [set(names) for names in (*required, *candidates[:length])]
        if not selected:
            return False
        blocks = [
            terms for names, terms in products.items() if any(map(set(names).issubset, selected))
        ]
        return is_invalid(_merge_with_intercept(blocks))

    while length := bisect_left(range(len(candidates)), True, key=is_prefix_invalid):
        required.append(candidates[length - 1])
        del candidates[length - 1 :]
    return [":".join(names) for names in products if names in required]


def _check_separation(products: Products, problem: Problem) -> None:
    def has_separation(terms: Terms) -> bool:
        return _has_separation(terms, problem, problem.full_sample_weights)

    if not has_separation(_merge_with_intercept(products.values())):
        return
    labels = _find_minimal_subset(products, has_separation)
    if len(labels) > 1:
        subject = f"terms {format_list(labels)} separate"
    else:
        subject = f"term {labels[0]!r} separates"
    raise InputError(
        f"The unpenalized {subject} the outcome perfectly in some rows, so a coefficient is "
        "infinite.",
        "Put the column inside h(), or merge its levels.",
    )


def _check_rank(products: Products, problem: Problem) -> None:
    terms = _merge_with_intercept(products.values())
    if _has_full_rank(terms, problem):
        return
    n_rows = len(problem.weights)
    if len(terms) > n_rows and not problem.design.nodes:
        raise InputError(
            f"The unpenalized terms have {len(terms):,} coefficients, and there are too few rows "
            f"for them: {n_rows:,}.",
            "Leave terms out, or put them inside h().",
        )
    *other_labels, label = _find_minimal_subset(
        products, lambda subset: not _has_full_rank(subset, problem)
    )
    if other_labels:
        cause = format_list(other_labels)
    else:
        cause = "its lower-order terms, as when a combination of levels has no rows"
    raise InputError(
        f"The unpenalized term {label!r} is collinear with {cause}.",
        "Leave it out, or put it inside h().",
    )
