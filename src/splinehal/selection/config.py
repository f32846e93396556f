"""The heuristic constants of model selection."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from splinehal.basis.space import PenaltyWeighting
from splinehal.selection.settings import AUTO
from splinehal.solver.boosting.config import BoostingConfig
from splinehal.solver.final_fit import MIN_ALPHA_RATIO


@dataclass(frozen=True)
class BasisConfig:
    """The order, degree, knot counts and penalty weighting of one candidate.

    Interactions are scanned exhaustively up to `exhaustive_degree`, and extended greedily up to
    `max_greedy_degree`. `default_order` and `default_knot_counts` (by degree) apply to the columns
    that `order` and `n_knots` do not specify.
    """

    order: Any
    exhaustive_degree: int
    default_knot_counts: tuple[int, ...]
    n_knots: Any = AUTO
    max_greedy_degree: int = 0
    penalty_weighting: PenaltyWeighting | None = None
    default_order: int = 1


@dataclass(frozen=True)
class PathConfig:
    """The resolution and the limits of a regularization path."""

    # The ratio of consecutive values of alpha.
    alpha_step_ratio: float
    # The relative KKT tolerance of the fold fits.
    kkt_tolerance: float
    # The number of dictionary scans at each alpha. Without greedy extension there is one more.
    max_scans: int
    # The number of steps without improvement after which the path stops.
    n_iter_no_change: int
    # The smallest alpha, relative to the alpha at which the first term enters.
    alpha_min_ratio: float
    # The path stops once the mean number of terms exceeds this.
    max_terms: int
    # Whether the final fit also checks the KKT conditions of greedy extensions.
    certifies_extensions: bool


class PowerRule(NamedTuple):
    """The value `factor * n ** exponent`, clipped to the range from `minimum` to `maximum`."""

    factor: float
    exponent: float
    minimum: float
    maximum: float

    def compute_value(self, n: float) -> float:
        return min(max(self.factor * n**self.exponent, self.minimum), self.maximum)


class GridConfig(NamedTuple):
    """The quadrature grid of a density."""

    # The number of cells on each axis, as a function of the number of rows.
    n_cells: PowerRule
    # The numbers of nodes in each cell, which are tried in turn until the quadrature is accurate.
    node_counts: tuple[int, ...]


class InteractionBudget(NamedTuple):
    """The size of the penalized-spline interactions of one degree."""

    degree: int
    # The number of interactions, summed over the outputs.
    max_components: int
    # The number of knots of each variable, and the number of tensor products, in one interaction.
    n_knots: int
    max_products: int


@dataclass(frozen=True)
class SearchConfig:
    """The constants that control folds, candidates, stacking, subsampling and quadrature.

    A *relative* change in a risk is measured against `get_loss_scale`.
    """

    # --- Duplicate rows ---

    # Equal rows count as independent up to this multiple of the expected number of matches. A full
    # contingency table has twice that number, and dependence between columns adds to it.
    max_match_ratio: float = 4.0
    # Rows are not merged below this number of distinct rows: too few would remain for folds.
    min_distinct_rows: int = 5
    # Rows with discrete covariates are not merged at this many rows per distinct row. A resample
    # or a double entry has fewer.
    min_rows_per_cell: float = 5
    # Consecutive gaps of a lattice, or of a smooth transform of one, differ by less than this.
    max_lattice_gap_ratio: float = 1.25
    # Integer sampling weights may be counts if more than this fraction of them exceed one.
    count_weight_fraction: float = 0.5
    # To spread ties along an axis, counted rows are repeated up to about this many rows in total.
    max_repeated_rows: int = 20_000

    # --- Folds and unpenalized terms ---

    # The pseudo-count of a class or cause that a training fold lacks (Jeffreys' prior).
    unobserved_pseudo_count: float = 0.5
    # The number of observations that each unpenalized missing-value indicator requires.
    min_rows_per_missing_indicator: int = 4

    # --- Row subsampling ---

    # The expected size of the subsample that is used for screening and for Hessians.
    subsample_size: int = 20_000
    # A subsample is used only if it keeps at most this fraction of the rows.
    max_subsample_fraction: float = 0.5
    # Each variable is cut into this many equal bins, each of which keeps about this many rows.
    n_subsample_bins: int = 32
    min_rows_per_bin: float = 100
    # The fraction of `subsample_size` that is allocated evenly to the bins of each outcome, and
    # also the fraction that is allocated in proportion to leverage.
    importance_sample_fraction: float = 0.5
    # Cross-validation uses the subsample only if every training and test fold keeps this many rows.
    min_subsample_fold_size: int = 100
    # The number of random directions, and the largest change in eta, that estimate leverages.
    n_leverage_probes: int = 4
    leverage_probe_step: float = 1e-3
    # The relative ridge on the Hessian's diagonal for those estimates, and the lower bound on that
    # diagonal relative to the intercept's entry.
    leverage_ridge: float = 1e-8
    min_leverage_diagonal: float = 1e-6

    # --- Parallel work ---

    # The cost of a fold's solver step for each element of eta, in multiplications.
    fold_cost_per_element: int = 100
    # The further cost for each row and each term of the working set.
    path_cost_per_element: int = 4
    # The number of folds that share one lasso solver and its working set.
    fold_batch_size: int = 16
    # Above this many rows times nodes, folds are not batched: the arrays would leave the cache.
    max_batched_elements: int = 2**18
    # Folds are not batched above this many row groups per fold, as when test sets overlap.
    max_row_groups_per_fold: int = 2

    # --- The regularization path ---

    fine_path: PathConfig = PathConfig(
        alpha_step_ratio=0.75,
        kkt_tolerance=0.02,
        max_scans=10,
        n_iter_no_change=3,
        alpha_min_ratio=MIN_ALPHA_RATIO,
        max_terms=2500,
        certifies_extensions=True,
    )
    # The path of the stack's candidates, which gain nothing from a finer one.
    coarse_path: PathConfig = PathConfig(
        alpha_step_ratio=0.65,
        kkt_tolerance=0.2,
        max_scans=1,
        n_iter_no_change=2,
        alpha_min_ratio=1e-9,
        max_terms=1000,
        certifies_extensions=False,
    )
    # The null fit's alpha over the largest fold score. It must also exceed the full-sample score.
    null_alpha_factor: float = 2
    # The relative rounding error in eta. There is no path if it can explain the largest score.
    eta_rounding_error: float = 1e-13
    # The limits on Newton steps for each fold of a relaxed lasso, of a sieve, and of a sieve whose
    # risk can separate. A quadratic risk takes one step.
    max_relaxed_steps: int = 6
    max_sieve_steps: int = 20
    max_separable_sieve_steps: int = 8

    # --- Early stopping ---

    # A step is the new best if it lowers the risk by the sum of these two tolerances, which are
    # relative to the null risk and to the best risk.
    null_risk_tolerance: float = 1e-10
    best_risk_tolerance: float = 1e-6
    # A step is on a plateau if it adds no term and its relative change in risk is below this.
    plateau_tolerance: float = 1e-3
    # The relative improvement that resets the count of steps without improvement.
    min_improvement: float = 3e-4
    # Above this number of terms the risk curve is smooth, so a step counts twice if it is a second
    # consecutive increase, or is worse than the reference risk by this relative margin.
    smooth_curve_min_terms: int = 100
    clear_increase_margin: float = 0.02
    # `n_iter_no_change` applies once the number of terms exceeds `factor * reference + offset` for
    # one of these (factor, offset) pairs. Until then it is multiplied by the second constant.
    model_growth_thresholds: tuple[tuple[float, int], ...] = ((1.25, 6), (1.05, 30))
    no_growth_iter_factor: int = 4
    # A fit is perfect below this multiple of `alpha_min_ratio` times the null risk.
    perfect_risk_factor: float = 100
    # With fixed dispersion it is perfect below both this risk and the null risk over this divisor.
    max_perfect_discrete_risk: float = 1e-3
    perfect_discrete_divisor: float = 100
    # Classes are separated if the training risk is below the perfect risk over this divisor.
    separation_divisor: float = 10

    # The fractions of `max_time` after which the candidates stop, and boosting stops. The rest is
    # for the fits to all rows and for the intervals.
    candidate_time_fraction: float = 0.4
    boosting_time_fraction: float = 0.7

    # --- Comparing and pruning candidates ---

    # The relative difference in risk below which the earlier, simpler candidate wins.
    tie_tolerance: float = 1e-9
    # A path is pruned if it has more than `factor * n_terms + offset` terms, where `n_terms` is the
    # best candidate's, is worse by the relative margin, and would need more than the given number
    # of steps like its last one to close the gap.
    prune_size_factor: float = 1.25
    prune_size_offset: int = 20
    prune_margin: float = 0.25
    prune_catch_up_steps: int = 4
    # The penalized spline is pruned if its first fold is worse by this relative margin.
    spline_prune_margin: float = 0.35

    # --- Default knot counts, as functions of the number of observations ---

    main_effect_knots: PowerRule = PowerRule(3.2, 1 / 3, 16, 160)
    pair_knots: PowerRule = PowerRule(4, 1 / 5, 8, 40)
    # Order 0 needs more: its main effects follow this rule, and its pairs have this multiple.
    step_main_effect_knots: PowerRule = PowerRule(4, 1 / 2, 32, 512)
    step_pair_knot_factor: float = 2
    # The counts for degree 3 and for higher degrees.
    higher_degree_knots: tuple[int, ...] = (8, 4)

    # --- The discrete search ---

    # All pairs are scanned up to this number of columns.
    max_columns_for_all_pairs: int = 30
    # The highest degree that greedy extension reaches.
    discrete_max_greedy_degree: int = 4
    # The coarser grid divides every knot count by this, down to the given minimum.
    coarse_knot_divisor: int = 3
    min_coarse_knots: int = 2
    # The finer grid multiplies the knot counts of degrees 1 and 2 by these.
    fine_knot_factors: tuple[int, int] = (3, 2)
    # The knot counts that a sieve tries in turn.
    tensor_sieve_knots: tuple[int, ...] = (
        *(0, 1, 2, 3, 4, 6, 8, 11, 15),
        *(20, 27, 36, 48, 63, 95, 127, 191, 255),
    )
    sparse_sieve_knots: tuple[int, ...] = (0, 1, 3, 7, 15, 31, 63, 127, 255)
    # The count is raised to these powers by degree, so a full tensor has fewer knots per variable.
    tensor_sieve_exponents: tuple[float, ...] = (1, 0.7, 0.45)
    sparse_sieve_exponents: tuple[float, ...] = (1, 1, 1)
    # From this knot count on, a sieve stops growing after so many sizes without improvement.
    min_sieve_knots: int = 6
    tensor_sieve_n_iter_no_change: int = 3
    sparse_sieve_n_iter_no_change: int = 2
    # The limits on the terms of a sieve: in total, and per observation and output.
    max_sieve_terms: int = 2000
    max_sieve_terms_per_row: float = 0.6

    # --- The candidates of the stacking search ---

    # Clipped linear atoms of several widths, without interactions.
    additive_slopes: BasisConfig = BasisConfig(
        1, 1, (32, 16), penalty_weighting=PenaltyWeighting(1.0, (3, 6, 12, 24))
    )
    # The first candidate with greedy interactions. The next three are tried only if it is best.
    broad_slopes: BasisConfig = BasisConfig(
        1, 1, (32, 16), max_greedy_degree=4, penalty_weighting=PenaltyWeighting(1.4, (1, 3, 8, 16))
    )
    narrow_slopes: BasisConfig = BasisConfig(
        1, 1, (32, 16), max_greedy_degree=6, penalty_weighting=PenaltyWeighting(1.1, (2,))
    )
    hinges: BasisConfig = BasisConfig(
        1, 1, (32, 16), max_greedy_degree=4, penalty_weighting=PenaltyWeighting(1.3)
    )
    # The search replaces its main-effect knot count by `step_main_effect_knots`.
    steps: BasisConfig = BasisConfig(
        0, 1, (64, 32), max_greedy_degree=4, penalty_weighting=PenaltyWeighting(1.1)
    )
    # Weighted atoms are used up to this many variables in a term. Beyond it the grid is too large.
    max_weighted_term_degree: int = 2
    # `additive_slopes` is skipped if interactions improve the risk by this relative margin.
    decisive_interaction_margin: float = 0.25
    # By order, the log-likelihood by which a lasso must beat the penalized spline to be stacked,
    # if the risk `requires_stacking_margin`. They were set by simulation.
    min_log_likelihood_gain_by_order: tuple[float, ...] = (5.0, 4.0, 1.0, 1.0)

    # --- Long tables ---

    # From this number of rows, the default search ends with boosting, and one fold replaces five.
    min_boosting_rows: int = 5000
    # All five folds are used below this number of clusters, or of rows in the second largest class.
    min_single_fold_units: int = 250
    # The lasso paths before boosting stop at this number of terms.
    max_terms_before_boosting: int = 150
    boosting: BoostingConfig = BoostingConfig()

    # --- The penalized spline ---

    # The budget of main-effect terms, summed over the outputs.
    max_main_effect_terms: int = 400
    # The bounds on the terms of one main effect. The upper one is also limited to
    # `offset + factor * n ** exponent`.
    min_terms_per_main_effect: int = 6
    max_terms_per_main_effect: int = 80
    main_effect_terms_offset: float = 4
    main_effect_terms_factor: float = 2.5
    main_effect_terms_exponent: float = 1 / 3
    # The multiplier of those terms if the outcome is the only variable, to resolve narrow peaks.
    outcome_terms_factor: int = 2
    interaction_budgets: tuple[InteractionBudget, ...] = (
        InteractionBudget(degree=2, max_components=10, n_knots=7, max_products=36),
        InteractionBudget(degree=3, max_components=3, n_knots=3, max_products=44),
    )
    # The multiplier of an interaction's knots, as a function of the observations divided by
    # `interaction_reference_size`.
    interaction_resolution: PowerRule = PowerRule(1, 1 / 4, 0.8, 1.8)
    interaction_reference_size: int = 1000
    # A further multiplier, as a function of the allowed number of interactions over those in use.
    spare_budget_resolution: PowerRule = PowerRule(1, 1 / 4, 0, 1.5)
    # An interaction is skipped if its level combinations exceed this multiple of `max_products`.
    max_level_combinations_factor: int = 4
    # The number of pairs beyond the budget that get only the product of their linear terms.
    max_bilinear_pairs: int = 40
    # Up to this many variables every subset is a candidate. Beyond it, only those in the lasso.
    max_variables_for_all_subsets: int = 12
    # The degrees of freedom that a group of terms must exceed to stay in the fit.
    main_effect_df_penalty: float = 0.15
    interaction_df_penalty: float = 0.7
    # The number of empirical Bayes updates in each fold, and in the fit to all rows.
    n_fold_ridge_steps: int = 4
    n_final_ridge_steps: int = 6
    # The fit to all rows resumes that of a single fold if it has this fraction of the weight.
    min_warm_start_fraction: float = 0.7

    # --- Stacking weights ---

    # A candidate with a lower weight is removed, which saves fitting and evaluating it.
    min_stack_weight: float = 0.06
    # If the risk can be unbounded, a member whose final fit violates an optimality condition by
    # more than this fraction of its penalty has diverged. Converged fits are below 1e-6.
    max_member_violation: float = 0.01
    # The limit on Newton steps, and the step of the finite differences for the Hessian, if the
    # risk is not quadratic.
    max_stacking_steps: int = 8
    stacking_difference_step: float = 1e-2
    # The step sizes of the backtracking line search.
    stacking_step_sizes: tuple[float, ...] = (1, 0.3, 0.1, 0.01)
    # Newton's method stops when the L1 change in the weights is below this over their number.
    stacking_tolerance: float = 1e-3
    # The quadratic penalty that enforces a sum of one is this multiple of the subproblem's scale.
    simplex_penalty_factor: float = 1e4
    # The lower bounds on that scale, relative to the risk, and on the Hessian's eigenvalues,
    # relative to the penalty.
    min_simplex_scale: float = 1e-9
    min_simplex_eigenvalue: float = 1e-10
    # The L1 penalty and the KKT tolerance that are passed to the active-set solver.
    simplex_l1_penalty: float = 1e-3
    simplex_kkt_tolerance: float = 1e-9

    # --- Family parameters and inverse-variance weights ---

    # Estimation stops when the largest change in the log of a parameter is below the tolerance, or
    # after the maximum number of fits. A penalized or cross-validated fit uses the second pair.
    exact_tuning_tolerance: float = 1e-10
    max_exact_tuning_fits: int = 100
    pilot_tuning_tolerance: float = 0.3
    max_pilot_tuning_fits: int = 4
    # Added to the squared residuals, relative to their mean, since the gamma family excludes zero.
    squared_residual_floor: float = 1e-6
    # A row's precision is within this factor of the geometric mean of all precisions.
    max_precision_ratio: float = 30.0

    # --- Quadrature for densities and hazards ---

    # Requested knots can raise the number of cells of an axis by at most this factor.
    max_cell_count_factor: int = 4
    # The largest accepted quadrature error of a density, in log-likelihood per row.
    quadrature_tolerance: float = 0.02
    # The grids of a joint density of one, two and three columns.
    joint_density_grids: tuple[GridConfig, ...] = (
        GridConfig(n_cells=PowerRule(2.5, 1 / 2, 6, 200), node_counts=(4, 9, 19)),
        GridConfig(n_cells=PowerRule(2.5, 1 / 3, 6, 28), node_counts=(3, 8)),
        GridConfig(n_cells=PowerRule(2, 1 / 4, 5, 12), node_counts=(2, 4)),
    )
    conditional_density_grid: GridConfig = GridConfig(
        n_cells=PowerRule(2, 1 / 3, 8, 24), node_counts=(3, 7, 15)
    )
    # A chain replaces the joint density if, for some column, the number of nodes on an axis times
    # the ratio of its conditional to its marginal standard deviation is below this.
    min_nodes_per_conditional_std: float = 7.0
    # The cells of the time axis as a function of the number of events, with and without covariates.
    hazard_cells: PowerRule = PowerRule(2.2, 1 / 3, 4, 14)
    marginal_hazard_cells: PowerRule = PowerRule(2.2, 1 / 3, 4, 32)
    hazard_nodes_per_cell: int = 3
    # The limit on refinements of the last cell of time. Each shortens that cell about tenfold.
    max_end_refinements: int = 3

    # --- Centering a conditional density ---

    # A centered density is fitted if the mean explains more than the first fraction of the
    # variance, and an uncentered one if it explains less than the second. Cross-validation selects.
    min_centered_r2: float = 0.02
    max_uncentered_r2: float = 0.7


DEFAULT_SEARCH_CONFIG = SearchConfig()
