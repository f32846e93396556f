"""The heuristic constants of boosting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BoostingConfig:
    """The size, the randomization and the shrinkage of the trees.

    Curvatures and penalties are numbers of rows with the mean curvature.
    """

    # The learning rate is this multiple of the fraction of the recent decrease in the training risk
    # that also occurred in the validation risk, within the bounds.
    learning_rate_factor: float = 0.6
    learning_rate_bounds: tuple[float, float] = (0.1, 0.5)
    # The number of steps over which those decreases are measured.
    learning_rate_window: int = 6
    max_splits: int = 30
    # The number of distinct variables in a term.
    max_degree: int = 6
    max_trees: int = 1000
    # The number of trees between two updates of the quadratic model of the risk, and between two
    # evaluations of the validation risk.
    trees_per_step: int = 5
    # The number of those steps without improvement after which boosting stops.
    n_iter_no_change: int = 6
    # The relative improvement that resets that count.
    min_improvement: float = 3e-4
    # The trees are kept if their gain in validation risk exceeds this number of standard errors.
    min_gain_z: float = 1.5
    # The probability that a node considers a variable.
    variable_fraction: float = 0.6
    # The standard deviation of the logarithm of a random factor of each gain.
    gain_noise: float = 0.2
    # The distance between the thresholds that a node considers, for the maximum number of bins.
    threshold_stride: int = 4
    min_leaf_rows: float = 5
    # The ridge penalties on a term's coefficient, and on a level's mean when levels are ordered.
    ridge_rows: float = 10
    level_ridge_rows: float = 10
    # A ramp spans at most this fraction of the curvature on each side of its threshold.
    max_ramp_fraction: float = 0.9
    # The loss in gain that a wider ramp may cause, relative to the noise variance.
    ramp_tolerance: float = 2.0
