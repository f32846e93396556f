"""The encoded training set of a fit, from which selection problems are built and solved."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from splinehal.basis.design.base import Design
from splinehal.basis.evaluation import MAX_ORDER
from splinehal.basis.marginals import Marginal
from splinehal.data.axes import Axis, build_axis
from splinehal.data.column_learning import learn_columns
from splinehal.data.columns import Column
from splinehal.data.formula import Formula, SmoothTerm, get_formula_texts, parse_formula
from splinehal.data.schema import Schema
from splinehal.estimators.context import FitContext
from splinehal.estimators.inputs import FitInputs
from splinehal.exceptions import InputError, Parameter, Phrase
from splinehal.inference.sampling import SamplingDesign
from splinehal.inference.undersmoothing import check_inference_limits
from splinehal.risks.base import Risk
from splinehal.selection.conflicts import check_setting_conflicts
from splinehal.selection.folds import MAX_FOLDS, Folds, assign_folds, build_folds, build_split_masks
from splinehal.selection.problem import Problem
from splinehal.selection.settings import (
    DEFAULT_SETTINGS,
    Settings,
    check_option,
    is_integer_in_range,
    parse_settings,
)
from splinehal.selection.submodel import Submodel
from splinehal.selection.subsampling import create_sampler
from splinehal.selection.super_learner import SelectionResult, select_model
from splinehal.utils.validation import map_row_positions


class TrainingData:
    """The encoded rows of `inputs` that have positive weight, with their schema and formulas.

    Parameters
    ----------
    context : FitContext
        The settings of the fit.
    inputs : FitInputs
        The rows, with duplicates merged and counts split among the folds.
    role_columns : mapping
        By parameter, such as "offset", a column that is not a covariate, or None.
    axis_columns : sequence of Column
        The columns that the risk integrates over. Call `create_axis` for each.
    required_names : sequence of str
        Columns that are encoded even if no term names them, and that ``h(.)`` does not search.
    parse_terms : callable
        Converts one value of `terms`, and the names of the covariates, to a `Formula`.
    """

    def __init__(
        self,
        context: FitContext,
        inputs: FitInputs,
        role_columns: Mapping[str, Any] | None = None,
        axis_columns: Sequence[Column] = (),
        required_names: Sequence[str] = (),
        parse_terms: Callable[[Any, list[str]], Formula] = parse_formula,
    ) -> None:
        self.context = context
        self.inputs = inputs
        self.settings = replace(parse_settings(context.params), is_pilot=context.is_pilot)
        self.is_used = inputs.is_used
        self.weights = inputs.used_weights

        name_by_role = {
            role: inputs.get_column_name(role, column)
            for role, column in (role_columns or {}).items()
            if column is not None
        }
        reserved_names = {*name_by_role.values(), *required_names, *inputs.identifier_names}
        covariates = [name for name in inputs.input_names if name not in reserved_names]
        texts = get_formula_texts(context.params["terms"])
        self._formulas = [(text, parse_terms(text, covariates)) for text in texts]
        self.schema = self._learn_schema(required_names, axis_columns, name_by_role.get("offset"))

        with map_row_positions(np.flatnonzero(self.is_used)):
            encoded = self.schema.encode(inputs.used_frame)
        self.design = Design(encoded.values)
        self.offset = encoded.offset
        clusters = inputs.clusters
        if clusters is not None:
            clusters = np.unique(clusters[self.is_used], return_inverse=True)[1]
        self.sampling = SamplingDesign(
            self.weights, context.has_frequency_weights, clusters, inputs.used_counts
        )
        self._is_axis = np.array(
            [variable.column in axis_columns for variable in self.schema.variables], bool
        )
        self._marginals = self._compute_covariate_marginals(encoded.values)

    def _learn_schema(
        self, required_names: Sequence[str], axis_columns: Sequence[Column], offset_name: str | None
    ) -> Schema:
        inputs = self.inputs
        names = set(required_names).union(*(formula.columns for _, formula in self._formulas))
        names -= {column.name for column in axis_columns}
        missing = check_option("missing", self.context.params["missing"], ("indicator", "error"))
        columns = learn_columns(
            inputs.frame, sorted(names), inputs.weights, missing, inputs.allocation.counts
        )
        return Schema(
            (*columns, *axis_columns),
            inputs.input_names,
            inputs.has_column_names,
            offset_name,
            inputs.ignored_names,
        )

    def _compute_covariate_marginals(self, values: np.ndarray) -> dict[int, Marginal]:
        """Compute the marginal of each variable that is not an axis, by variable index."""
        counts = self.inputs.used_counts
        # An imputed value is stored, so it could be subtracted from a group mean that included it.
        observed_counts = {
            variable.column: counts * (1 - values[index])
            for index, variable in enumerate(self.schema.variables)
            if variable.is_indicator
        }
        return {
            index: Marginal.from_values(
                values[index],
                self.weights,
                variable.is_category,
                observed_counts.get(variable.column, counts),
            )
            for index, variable in enumerate(self.schema.variables)
            if not self._is_axis[index]
        }

    # --- Axes ---

    def create_axis(
        self,
        name: str,
        values: np.ndarray,
        weights: np.ndarray,
        min_cells: int,
        is_outcome: bool = False,
    ) -> Axis:
        """Cut the axis column `name` at weighted quantiles of `values`, and register its marginal.

        The cell edges are the candidate knots. So there are more than `min_cells` cells if the
        settings request more knots, and there is an edge at each knot that they specify.
        """
        variable = self.schema.get_column_index(name, "terms")
        column = self.schema.columns[variable]
        max_cells = self.context.search_config.max_cell_count_factor * min_cells
        n_cells = int(np.clip(self._find_max_knot_count(name) + 1, min_cells, max_cells))
        scaled_values = column.scale_values(pd.Series(values))
        quantile_axis, mass = build_axis(variable, column, scaled_values, weights, n_cells)
        axis = quantile_axis.add_edges(self._collect_knots(name))
        cumulative_mass = np.interp(axis.scaled_edges, quantile_axis.scaled_edges, mass.cumsum())
        mass = np.diff(cumulative_mass, prepend=0)
        self._marginals[variable] = Marginal(axis.scaled_edges, mass, False, True, is_outcome)
        return axis

    def count_nodes_per_cell(self, min_nodes: int) -> int:
        """Return `min_nodes`, or more if a polynomial of a requested order needs more."""
        n_nodes = min_nodes
        term_orders = [term.options.get("order") for term in self._iter_smooth_terms()]
        for option in (*self.settings.orders, *term_orders):
            orders: Any = option.values() if isinstance(option, Mapping) else [option]
            for order in orders:
                if is_integer_in_range(order, 0, MAX_ORDER):
                    n_nodes = max(n_nodes, order + 1)
        return n_nodes

    def _iter_smooth_terms(self) -> Iterator[SmoothTerm]:
        for _, formula in self._formulas:
            yield from formula.smooth_terms

    def _collect_term_options(self, name: str, key: str, default: Any = None) -> list[Any]:
        """Return the option `key` of each smooth term that contains the column `name`."""
        terms = (term for term in self._iter_smooth_terms() if name in term.columns)
        return [term.options.get(key, default) for term in terms]

    def _find_max_knot_count(self, name: str) -> int:
        """Return the largest number of main-effect knots requested for column `name`, or zero."""
        max_count = 0
        for option in (*self.settings.knot_counts, *self._collect_term_options(name, "n_knots")):
            count: Any = option.get(name, option.get(1)) if isinstance(option, Mapping) else option
            if is_integer_in_range(count, 0):
                max_count = max(max_count, count)
        return max_count

    def _collect_knots(self, name: str) -> np.ndarray:
        """Return all knots that are specified for column `name`, with NaN for invalid ones."""
        options = [self.settings.knots, *self._collect_term_options(name, "knots", [])]
        knot_lists = [
            option.get(name, []) if isinstance(option, Mapping) else option for option in options
        ]
        knots = pd.Series(knot_lists, dtype=object).explode()
        return pd.to_numeric(knots, errors="coerce").to_numpy(float)

    # --- Problems and their folds ---

    def build_problem(
        self,
        risk: Risk,
        y: np.ndarray,
        classes: np.ndarray | None = None,
        design: Design | None = None,
        can_boost: bool = False,
    ) -> Problem:
        """Build the problem of minimizing `risk`, with folds that are stratified by the outcome.

        `y` and `classes` have a value for every row of `inputs`, used or not. A risk that
        integrates over an axis supplies its `design`. `can_boost` requires a curvature with a
        diagonal, and a caller that accepts a single fold.
        """
        config = self.context.search_config
        sampler = None
        if risk.min_sample_fraction < 1:
            used_classes = None if classes is None else classes[self.is_used]
            sampler = create_sampler(self.design.values, y[self.is_used], used_classes, config)
        uses_boosting = can_boost and self._allows_boosting()
        folds = slice(1 if uses_boosting and self._can_use_single_fold(risk) else None)

        def create_folds() -> Folds:
            is_test, is_train = self._build_fold_masks(y, classes)
            return build_folds(is_test[folds], is_train[folds], self.weights)

        return Problem(
            risk=risk,
            design=design or self.design,
            weights=self.weights,
            marginals=tuple(self._marginals[index] for index in sorted(self._marginals)),
            fold_factory=cache(create_folds),
            frequency_weights=self.inputs.used_counts,
            sampler=sampler,
            config=config,
            uses_boosting=uses_boosting,
        )

    def _allows_boosting(self) -> bool:
        """Whether the table is long, and no parameter refers to a lasso or limits the terms."""
        context = self.context
        return (
            len(self.weights) >= context.search_config.min_boosting_rows
            and self.settings == DEFAULT_SETTINGS
            and context.params["inference"] in (True, False, "adaptive")
            and all(self._has_free_interactions(formula) for _, formula in self._formulas)
        )

    def _can_use_single_fold(self, risk: Risk) -> bool:
        """Whether `cv` is unspecified, and one fold has enough events and clusters to validate."""
        # A loss depends mostly on the two most frequent classes.
        counts = sorted(mask.sum() for _, mask in risk.find_events())[-2:]
        if self.sampling.clusters is not None:
            counts.append(self.sampling.clusters.max() + 1)
        min_count = self.context.search_config.min_single_fold_units
        return self.context.params["cv"] is None and all(count >= min_count for count in counts)

    def _has_free_interactions(self, formula: Formula) -> bool:
        """Whether the only smooth term is a plain `h(.)`, and several of its columns vary."""
        indices = (self.schema.get_column_index(name, "terms") for name in formula.wildcard_columns)
        is_plain = formula.smooth_terms == (SmoothTerm(has_wildcard=True),)
        return is_plain and sum(not self._marginals[index].is_constant for index in indices) > 1

    def _build_fold_masks(
        self, y: np.ndarray, classes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the masks of test rows and of training rows, of shape (n_folds, n_used_rows)."""
        cv = self.context.cv
        if not isinstance(cv, str) and (hasattr(cv, "split") or np.iterable(cv)):
            return self._apply_splitter(cv, y)
        if not is_integer_in_range(cv, 2, MAX_FOLDS):
            expected = (f" must be 2 to {MAX_FOLDS:,} folds", Phrase.CV_ALTERNATIVES)
            raise InputError((Parameter("cv"), *expected, f", not {cv!r}."))
        is_test = self._assign_test_rows(int(cv), y, classes)
        return is_test, ~is_test

    def _apply_splitter(self, splitter: Any, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the source rows, and give each used row the folds of its source."""
        inputs = self.inputs
        first_rows = inputs.first_rows
        clusters = None if inputs.clusters is None else inputs.clusters[first_rows]
        masks = build_split_masks(splitter, inputs.frame.iloc[first_rows], y[first_rows], clusters)
        is_test, is_train = masks[:, :, inputs.source_indices[self.is_used]]
        return is_test, is_train

    def _assign_test_rows(
        self, n_folds: int, y: np.ndarray, classes: np.ndarray | None
    ) -> np.ndarray:
        allocation = self.inputs.allocation
        if allocation.fold_labels is not None:
            return allocation.fold_labels[self.is_used] == np.arange(n_folds)[:, None]
        has_merged_rows = (
            allocation.representatives != np.arange(len(allocation.representatives))
        ).any()
        if has_merged_rows:
            # Leave-one-out must remain valid after duplicates have been merged.
            n_folds = min(n_folds, len(self.weights))
        covariates = self.design.values
        if self._is_axis.any():
            covariates = covariates[~self._is_axis]
        outcomes = [vector[self.is_used] for vector in (y, classes) if vector is not None]
        return assign_folds(
            n_folds,
            covariates,
            np.vstack([*outcomes, self.offset, self.weights]),
            self.sampling.clusters,
            self.context.params["random_state"],
        )

    # --- Selection ---

    def select_fit(self, problem: Problem, settings: Settings | None = None) -> SelectionResult:
        """Select a fit among the user's formulas, and mark its linear columns in `schema`."""
        settings = settings or self.settings
        submodels = self._build_submodels(problem, settings, self._formulas)
        rule = self.context.params["inference"]
        for submodel in submodels:
            check_inference_limits(problem, submodel, settings, rule, self.context.inference_config)
        selection = select_model(problem, submodels, settings)
        self._mark_linear_columns(selection.best_member.candidate.submodel.formula)
        return selection

    def select_auxiliary_fit(self, problem: Problem, formula: Formula) -> SelectionResult:
        """Select a fit of `formula` with the default settings instead of the user's."""
        submodels = self._build_submodels(problem, DEFAULT_SETTINGS, [(None, formula)])
        return select_model(problem, submodels, DEFAULT_SETTINGS)

    def _build_submodels(
        self, problem: Problem, settings: Settings, formulas: Sequence[tuple[Any, Formula]]
    ) -> list[Submodel]:
        submodels = [
            Submodel(text, formula, self.schema, problem, settings) for text, formula in formulas
        ]
        check_setting_conflicts(submodels, settings, self.schema, problem.risk.n_outputs)
        return submodels

    def _mark_linear_columns(self, formula: Formula) -> None:
        names = (formula.columns - formula.smooth_columns) & set(self.schema.input_names)
        indices = sorted(self.schema.get_column_index(name, "terms") for name in names)
        self.schema = replace(self.schema, linear_indices=tuple(indices))
