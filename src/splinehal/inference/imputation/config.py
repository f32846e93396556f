"""The heuristic constants of multiple imputation."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ImputationConfig:
    """Heuristic constants of the sampler, of the column models and of the pooled working model."""

    # --- Sampler ---

    # Sweeps over the incomplete columns before the working model is built, and after that but
    # before the first imputation is kept.
    n_initial_sweeps: int = 4
    n_burn_in_sweeps: int = 2
    # The imputations are in consecutive batches, whose means give the Monte Carlo error.
    n_batches: int = 5
    batch_size: int = 6
    # Number of new values that compete with the current value of a cell in each sweep.
    n_candidates: int = 7
    # Steps of the outcome's model after each sweep, all with one Hessian.
    n_newton_steps: int = 2
    # Maximum number of rows into which the frequency weights of incomplete rows are expanded.
    max_expanded_rows: int = 10_000
    # Target number of array elements in a batch of candidates.
    candidate_batch_elements: int = 2**21

    # --- Model of a column given the others ---

    # Maximum number of bins of a column, and of the levels of a category that are predictors.
    max_bins: int = 24
    # Minimum number of observations for each bin of a numeric column, and for each slope.
    min_rows_per_parameter: int = 10
    # Maximum number of slopes.
    max_slopes: int = 96
    # Prior standard deviations of the logit of a bin, and of the slopes of a level, of a normal
    # score and of its square. A score whose R² is r has a slope of √r / (1 - r).
    intercept_prior_std: float = 100.0
    level_prior_std: float = 2.0
    score_prior_stds: tuple[float, float] = (10.0, 1.0)
    # Maximum number of Newton steps of a fit from the null model.
    max_column_steps: int = 25

    # --- Pooled working model, which is saved beside that of the predictions ---

    # Limits that replace those of `InferenceConfig`.
    max_parameters: int = 500
    min_retained_interaction_terms: int = 60
    max_refitted_lasso_terms: int = 50
    max_subgroup_terms: int = 200

    # --- Averages over incomplete rows ---

    # Target number of completed rows, and the bounds on the number for each incomplete row.
    n_completed_rows: int = 2048
    completion_bounds: tuple[int, int] = (2, 64)
