"""The heuristic constants of inference.

Guards against underflow, overflow and rounding error are not tunable. They are module constants,
and those that several modules use are in `numerics`.
"""

from dataclasses import dataclass

from splinehal.inference.imputation.config import ImputationConfig


@dataclass(frozen=True, kw_only=True)
class InferenceConfig:
    """Heuristic constants of working models, covariances, intervals and the functional ANOVA.

    Changing those of the adaptive working model changes the coverage of the intervals. SNR is the
    ratio of the prior variance of a coefficient to its sampling variance.
    """

    # --- Terms of the adaptive working model ---

    # Maximum number of columns and category levels, multiplied by the number of outputs.
    max_working_terms: int = 6000
    # Maximum number of lasso terms that are refitted. Smaller terms keep their coefficients.
    max_refitted_lasso_terms: int = 400
    # Interaction terms are dropped if prior variance times curvature over noise is below this.
    min_retained_interaction_snr: float = 0.003
    # They are also dropped, weakest first, to keep this many parameters. A model file stores two
    # triangular matrices of this order.
    max_parameters: int = 1250
    # Number of nonlinear interaction terms that are exempt from that limit.
    min_retained_interaction_terms: int = 150
    # Maximum number of terms for the pairs with a discrete column, by which subgroups can differ.
    max_subgroup_terms: int = 400
    # Covariance factors with more parameters than this have single precision.
    max_double_precision_parameters: int = 500

    # --- Prior of the adaptive working model ---

    # Multiplier of the empirical Bayes prior variances of the penalized spline terms.
    undersmoothing_factor: float = 2.5
    # Prior variance of a lasso term, relative to its squared coefficient.
    lasso_prior_variance_ratio: float = 0.4
    # Minimum prior scale of each group of an interaction, relative to that of its largest group.
    min_interaction_scale_ratio: float = 0.05
    # Minimum SNR of a linear term or a category level.
    min_linear_snr: float = 100.0
    # Minimum SNR of the leading nonlinear term of a main effect.
    min_nonlinear_snr: float = 1.5
    # Minimum SNR of a product of two linear terms.
    min_bilinear_snr: float = 0.15
    # Maximum sum of those minimums.
    max_total_bilinear_snr: float = 8.0
    # Maximum weight of a linear term's prior, in rows. It is small because only a few rows may
    # distinguish two correlated columns.
    max_linear_prior_rows: float = 10.0
    # Maximum degrees of freedom of all linear terms, as a fraction of the effective sample size.
    max_linear_df_fraction: float = 0.5
    # Lower bound on the mean square of a term, which bounds its sampling variance from above.
    min_term_variance: float = 1e-6

    # --- Fit of the adaptive working model ---

    # Newton steps of the pilot fit, before those that are added for a risk that can separate.
    pilot_base_steps: int = 3
    # Minimum number of steps that are added to `pilot_base_steps`, for any risk.
    pilot_min_extra_steps: int = 2
    # Maximum number of Newton steps of the final fit.
    max_newton_steps: int = 30
    # Convergence tolerance of the final fit, multiplied by the effective sample size.
    newton_tolerance: float = 0.01
    # Size of the row subsample for the covariance, relative to the subsample of the search.
    covariance_subsample_multiple: int = 2
    # That subsample includes every row whose approximate leverage exceeds this.
    subsample_leverage_threshold: float = 0.01

    # --- Error of the cross-validated fit ---

    # Sum over the columns of θ in the product kernel. It is about the mean degree of its terms.
    kernel_total_weight: float = 4.0
    # Part of that weight that is spread evenly, relative to the part that follows the importances.
    kernel_uniform_weight_ratio: float = 0.4
    # Maximum number of columns in the kernel.
    kernel_max_variables: int = 50
    # Maximum number of rows in a block whose pairs estimate its scale, and of those blocks.
    kernel_block_size: int = 1200
    kernel_max_blocks: int = 4
    # Maximum curvature of a row in that estimate, relative to the mean.
    max_relative_curvature: float = 5.0
    # Multiplier of that scale's standard error plus the mean squared difference between the
    # working model and the fit. It allows for interactions that are too weak to detect.
    remainder_allowance: float = 2.0
    # Upper bound on that allowance, relative to the variance of the fit.
    max_remainder_allowance: float = 0.1
    # A jump is located to within a fraction of the rows, which is this divided by √n_rows.
    location_resolution: float = 0.4

    # The half-width, as a fraction of the rows, of the window over which the trees of a fit are
    # smoothed for a slope or an average. A narrower window measures the error of that slope.
    tree_window: float = 0.15
    narrow_tree_window: float = 0.05

    # --- Debiasing of averages and contrasts ---

    # A penalty is lifted if a parameter at its detection limit would cause this bias, relative to
    # the standard error.
    max_relative_bias: float = 0.15
    # SNR of a parameter whose penalty is lifted.
    relaxed_snr: float = 400.0
    # Maximum number of penalties that are lifted for one quantity.
    max_relaxed_penalties: int = 24

    # --- Covariance ---

    # Per-row curvature is shrunk to its mean by this multiple of n_terms / n_effective.
    curvature_shrinkage: float = 2.0
    # Upper bound on the leverage in the correction of a score.
    max_leverage: float = 0.9
    # Upper bound on the leverage in the part of that correction that exceeds HC2.
    max_leverage_beyond_hc2: float = 0.5
    # Above this leverage, the pooled noise variance gradually replaces a unit's squared residual.
    pooling_leverage_threshold: float = 0.5
    # Ridge for a singular Hessian, relative to its diagonal.
    singular_hessian_ridge: float = 1e-10
    # Lower bound on each entry of that diagonal, relative to the largest entry.
    singular_hessian_min_diagonal: float = 1e-6

    # --- Undersmoothing along the lasso path ---

    # Ratio of consecutive penalties for the Lepski and plateau rules.
    penalty_step_ratio: float = 0.5
    # Maximum number of penalties for those rules.
    n_penalty_steps: int = 6
    # Lepski's rule compares the change in an estimate with this multiple of that in its error.
    lepski_critical_value: float = 1.96
    # The plateau rule stops when the relative change in the standard error is at most this.
    plateau_tolerance: float = 0.05
    # Approximate maximum number of rows at which a global rule compares the working models.
    global_rule_max_rows: int = 1000
    # Smallest penalty for the score rule, relative to the cross-validated penalty.
    score_rule_min_penalty_ratio: float = 1e-3
    # Number of penalties for the score rule, evenly spaced on the log scale.
    score_rule_n_penalties: int = 20
    # Multiplier of the main-effect knot count for rules that decrease the penalty.
    lasso_knot_multiplier: int = 2
    # Relative KKT tolerance of each lasso fit.
    lasso_kkt_tolerance: float = 1e-3
    # Maximum number of dictionary scans for each lasso fit.
    lasso_max_scans: int = 20
    # The path ends after the first fit with more terms than this.
    max_path_terms: int = 1500
    # The path also ends after the first fit with fewer effective rows per term than this.
    min_rows_per_path_term: float = 3.0
    # Minimum number of effective rows per unpenalized term, for the rules that use a lasso.
    min_rows_per_unpenalized_term: float = 2.0
    # Maximum mean absolute change in eta from the debiasing step, for a risk that can separate.
    max_debiasing_step: float = 0.5

    # --- Undersmoothing of a sieve ---

    # Multiplier of the cross-validated knot counts.
    sieve_knot_multiplier: float = 1.5
    # Knots added to each main effect after that multiplication.
    sieve_extra_main_knots: int = 2
    # Knots added to each variable of an interaction after that multiplication.
    sieve_extra_interaction_knots: int = 1

    # --- Density-based variance, variance="density" ---

    # Maximum number of bins of eta in which the noise variance is estimated.
    variance_profile_max_bins: int = 10
    # One bin is added for each multiple of this number of rows.
    variance_profile_rows_per_bin: int = 50
    # Kernel bandwidth for the density of a covariate, relative to its standard deviation.
    covariate_bandwidth_ratio: float = 0.3
    # Lower bound on the joint density of the covariates.
    min_covariate_density: float = 1e-12

    # --- Simultaneous bands and resampling ---

    # Seed of every random and quasi-random draw, which makes the results reproducible.
    random_seed: int = 0
    # Number of Gaussian draws for the quantile of max |Z|.
    n_band_draws: int = 4000
    # Maximum degrees of freedom of Scheffé's bound, the lower limit of the log-factor band.
    max_scheffe_df: int = 8
    # Number of bootstrap resamples of the rows for a functional.
    n_bootstrap_resamples: int = 400

    # --- Numerical derivatives ---

    # Central-difference step for a functional, in standard errors.
    functional_difference_step: float = 1e-3
    # Maximum central-difference step in eta for the second derivative of the inverse link.
    link_difference_step: float = 1e-5

    # --- Extrapolation error ---

    # Assumed relative change in a slope over a distance of one training range outside that range.
    extrapolation_slope_change: float = 5.0
    # Quantile levels of the axis at which the extrapolation error of the covariates is evaluated.
    extrapolation_axis_quantiles: tuple[float, ...] = (0.2, 0.5, 0.8)
    # Assumed change in eta per training range of a time axis, after the end of that range.
    extrapolation_time_drift: float = 3.0
    # Number of random sign patterns that propagate independent errors through a functional.
    n_extrapolation_sign_draws: int = 16

    # --- Functional ANOVA ---

    # Target size, n_rows * n_terms, of the row subsample on which a large model is decomposed.
    anova_max_elements: float = 5e6
    # Lower and upper bound on the number of rows of that subsample.
    anova_subsample_bounds: tuple[int, int] = (2000, 10_000)
    # Number of Sobol' points that represent the product measure.
    anova_n_product_points: int = 8192
    # Number of knots that the main effects share, and the bounds on the number for each.
    anova_total_main_knots: int = 200
    anova_main_knot_bounds: tuple[int, int] = (8, 40)
    # Maximum number of pairs, and of triples, with a component. The others join the residual.
    anova_max_interactions: tuple[int, int] = (20, 5)
    # Number of knots of each variable in a pair, and in a triple.
    anova_interaction_knots: tuple[int, int] = (4, 0)
    # Number of functions in the basis of each interaction, if there is the maximum number of them.
    anova_functions_per_interaction: int = 24
    # An interaction with more terms, as between two categories of many levels, has no component.
    anova_max_interaction_terms: int = 256
    # Number of draws of the working model's error that a projection's prior is estimated from.
    anova_n_error_draws: int = 16
    # Number of updates of that prior.
    anova_n_prior_iterations: int = 4
    # The band of a main effect allows for prior variances that are larger by this multiple of the
    # sum of their estimate and their detection limit.
    anova_prior_allowance: float = 1.5
    # Maximum number of grid points for each variable of a main effect, a pair and a triple.
    anova_grid_sizes: tuple[int, int, int] = (50, 15, 6)
    # Maximum distance of a supported value from a group mean, as a fraction of their range.
    anova_max_gap_distance: float = 0.125

    # --- Constants that only one model family reads ---

    # The upper limit of a density is at most this multiple of its estimate, plus the largest
    # density that is compatible with an empty cell.
    density_limit_ratio: float = 3.0
    # Multiplier of that empty-cell density for a simultaneous band.
    density_limit_band_multiplier: float = 3.0
    # Ridge on the Hessian of a baseline hazard, relative to its diagonal.
    baseline_ridge: float = 1e-8
    # The tests of proportional hazards are skipped if they need more terms than this.
    max_proportionality_terms: int = 1500

    # --- Missing covariates ---

    imputation: ImputationConfig = ImputationConfig()

    # --- Batching, which affects memory, speed and the order of summation ---

    # Target number of array elements in a batch of per-row scores.
    score_batch_elements: int = 2**21
    # Lower and upper bound on the number of rows in that batch.
    score_batch_row_bounds: tuple[int, int] = (64, 1024)
    # Number of rows in a batch of per-row scores for the score rule.
    score_rule_batch_size: int = 4096
    # Number of partial sums of the sandwich meat, which are computed in parallel.
    n_meat_partitions: int = 2
    # Number of clusters in a batch of cluster scores.
    cluster_batch_size: int = 256
    # Target number of array elements in a batch of per-row gradients.
    gradient_batch_elements: int = 2**19
    # Minimum number of rows in that batch.
    gradient_batch_min_rows: int = 64
    # Number of quantities that are multiplied by the draws of a band in one batch.
    band_batch_size: int = 1024
    # Target number of array elements in a batch of perturbations of eta for a functional.
    functional_batch_elements: int = 2**22


DEFAULT_CONFIG = InferenceConfig()
