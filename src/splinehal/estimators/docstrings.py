"""The numpydoc entries that several estimators or methods share."""

from splinehal.utils.docstrings import DocstringSubstitution

_SHARED_DOCS = {
    "{shared_parameters}": """\
terms : str or list of str, default=None
    The right side of a formula, such as ``"sex + h(age, order=2) + h(age, dose) + h(.) - id"``.
    A bare column is linear and unpenalized, ``h(a, b)`` includes its main effects, and ``h(.)``
    searches the other columns. None searches all columns. Cross-validation selects from a list.
order : "auto", int, dict or list, default="auto"
    The order of the splines, from 0 to 3: 0 is piecewise constant, and 1 is piecewise linear.
    A dict gives it by column. Cross-validation selects from a list.
max_degree : "auto", int or list of int, default="auto"
    The maximum number of columns in one term of ``h(.)``. Cross-validation selects from a list.
n_knots : {"auto", "all"}, int, dict or list, default="auto"
    The number of knots, which are placed at weighted quantiles. "all" places one at each
    observed point. A dict gives it by degree or by column. Cross-validation selects from a list.
knots : dict, default=None
    The positions of knots by column, in the column's units.
drop_edges : {1, 2, 3}, default=None
    Exclude products of a hinge with a polynomial of this order or higher.
method : {"lasso", "relaxed", "sieve"}, default="lasso"
    The lasso, an unpenalized refit of the terms that it selects, or an unpenalized fit on a
    fixed grid of knots.
alpha : float, default=None
    The L1 penalty. By default it is cross-validated.
norm_bound : float, default=None
    The bound on the variation norm, as an alternative to `alpha`.
relax_at : {"own", "lasso"}, default="own"
    Whether a relaxed fit uses the penalty that is best for the refit or for the lasso.
sieve : {"tensor", "sparse"}, default="tensor"
    Whether a sieve uses the full tensor product of the knots, or a sparse grid.
search : {"auto", "paper"}, default="auto"
    If the order, the knots and the penalty are all unspecified, "auto" stacks a wider library
    of candidates. "paper" always selects one fit under the sectional variation norm.
inference : bool or str, default=True
    True, the name of an undersmoothing rule, or False to skip the computation that confidence
    intervals need.
variance : {"sandwich", "model", "density"}, default="sandwich"
    The variance estimator. Only regression and classification accept "density".
weight_type : {"sampling", "frequency"}, default="sampling"
    Whether a weight is a relative importance or a count of identical rows.
missing : {"indicator", "error"}, default="indicator"
    Whether a missing covariate is imputed and given an indicator, or raises an error.
    Coefficients, averages and contrasts use multiple imputation in place of the indicator.
handle_unknown : {"warn", "error"}, default="warn"
    How prediction handles a level or a missing value that did not occur in training. With
    "warn", the result is averaged over the column's training distribution.
cv : int, cross-validation splitter or list of (train, test), default=None
    The number of folds, or the splits themselves. None is five folds, of which the default search
    of a regression or classification uses only one from 5,000 rows.
random_state : int, RandomState or None, default=0
    The seed of the fold assignment.
n_jobs : int, default=None
    The number of threads. None is the number of physical cores. It does not change the result.
max_time : float, default=None
    The seconds within which the search returns the best model that it has found. It reserves part
    of them for the fit to all rows and the intervals, which it cannot interrupt.
verbose : bool, default=False
    Whether to print each candidate's risk to standard error.""",
    "{shared_attributes}": """\
model_ : FittedModel
    The fitted function and its metadata, which `save` writes.
n_features_in_ : int
    The number of input columns.
feature_names_in_ : ndarray of shape (n_features,)
    The names of the input columns. It is defined only if they had names.
alpha_ : float or None
    The penalty of the best single candidate.
order_ : int
    The spline order of that candidate.
max_degree_ : int
    The maximum interaction degree of that candidate.
cv_risk_ : float or None
    The cross-validated mean loss.
cv_results_ : DataFrame
    The risk and the stacking weight of each candidate.
cv_path_ : DataFrame
    The regularization path of the best lasso candidate.
certificate_ : Certificate
    The result of the check of the optimality conditions.
converged_ : bool
    Whether that check passed.
variation_norm_ : float
    The L1 norm of the penalized coefficients.""",
    "{importances}": """\
importances_ : DataFrame
    The size of each column's effect on the fitted function.""",
    "{X}": """\
X : DataFrame or array-like of shape (n_rows, n_features)
    The covariates.""",
    "{fit_weights}": """\
sample_weight : array-like of shape (n_rows,), default=None
    Nonnegative row weights, as `weight_type` defines them.
groups : array-like of shape (n_rows,), default=None
    Labels of clusters of dependent rows.""",
    "{score_weights}": """\
sample_weight : array-like of shape (n_rows,), default=None
    The weights of the rows in the mean.""",
    "{fitted_self}": """\
self
    The fitted estimator.""",
    "{at}": """\
at : dict, default=None
    A value or a list of values for each column to set. None leaves the rows unchanged.""",
    "{contrast_at}": """\
at : dict
    A value or a list of values for each column to set.
reference : dict, default=None
    The values with which `at` is compared. None compares it with the unchanged rows.""",
    "{by}": """\
by : str or list of str, default=None
    Columns of `X` that define subgroups, each of which is averaged separately.""",
    "{compare_groups}": """\
compare_groups : bool, default=False
    Whether to compare the contrast of each subgroup in `by` with that of the first subgroup, by
    their difference or, on a ratio scale, their ratio.""",
    "{average_weights}": """\
sample_weight : array-like of shape (n_rows,), default=None
    The weights of the rows in the average. On training rows, the default is those of `fit`.
groups : array-like of shape (n_rows,), default=None
    Labels of clusters of dependent rows. On training rows, the default is those of `fit`.""",
    "{confidence}": """\
level : float, default=0.95
    The confidence level.
simultaneous : bool or "log", default=False
    Whether the intervals hold jointly for all rows of the result. True uses the max-abs(Z)
    quantile, and "log" the log factor.""",
    "{anova_options}": """\
measure : {"empirical", "product"}, default="empirical"
    The inner product: that of the training data, or that of independent columns.
level : float, default=0.95
    The confidence level.
simultaneous : bool or "log", default=True
    Whether the intervals hold jointly for all values of a component. True uses the max-abs(Z)
    quantile, and "log" the log factor.""",
    "{anova_table}": """\
DataFrame
    The values of each component on the link scale, with their confidence intervals and the
    component's `share`: its variance divided by the sum of the variances of all components. A
    grid has only the points that are near the training data.""",
    "{scale}": """\
scale : {"response", "link"}, default="response"
    The scale of the result.""",
    "{interval_table}": """\
DataFrame
    The columns `estimate`, `std_error`, `conf_low` and `conf_high`, after any that label the
    rows.""",
    "{prediction_table}": """\
DataFrame
    The cross-validated `prediction`, and the columns `estimate`, `std_error`, `conf_low` and
    `conf_high`, after any that label the rows. By default `estimate` equals `prediction`.""",
    "{q}": """\
q : float or array-like, default=0.5
    The quantile levels, strictly between 0 and 1, for the target "quantile".""",
    "{paired_y}": """\
y : float or array-like of shape (n_points,)
    One outcome for each row. A single row, or a single outcome, is broadcast.""",
    "{random_state}": """\
random_state : int, RandomState or None, default=None
    The seed of the draws.""",
    "{frequencies}": """\
frequencies : float or array-like of shape (n_frequencies,), default=None
    Frequencies from 0 to ``fs / 2``. None is the Fourier frequencies above 0.
lines : bool, default=True
    Whether to add each sinusoid's power, spread over one Fourier step around its frequency.""",
    "{hazard_X}": """\
X : DataFrame, array-like of shape (n_rows, n_features) or None
    The covariates, or None for a model without covariates.""",
    "{times}": """\
times : float, timedelta or array-like of shape (n_times,)
    The times at which to evaluate the curve. Timedeltas are converted to days.""",
    "{cause}": """\
cause : label or list of labels, default=None
    The event types to count. None is all of them.""",
    "{terminal}": """\
terminal : label or list of labels, default=None
    For the mean number of events, the event types that end follow-up, such as death.""",
    "{marginal}": """\
marginal : bool, default=False
    A hazard or a cumulative hazard weights each row by its probability of being at risk. If True,
    that is under the assigned values, which gives the hazard of the average survival curve and the
    hazard ratio of an unadjusted trial. If False, it is under the observed values, which gives a
    hazard ratio that is conditional on the covariates.""",
    "{paths}": """\
entry : float, timedelta or array-like of shape (n_rows,), default=None
    The time from which each row is at risk.
subject : array-like of shape (n_rows,), default=None
    With `entry`, labels that join rows into covariate paths, in which each row holds until the
    next entry. There is then one curve for each subject, in order of first appearance.""",
    "{curves}": """\
ndarray of shape (n_curves, n_times)
    One curve for each row, or for each subject.""",
    "{hazard_target}": """\
target : str, default="survival"
    One of "survival", "hazard", "cumulative_hazard", "incidence", "density", "mean_events",
    "restricted_mean", "median" and "quantile".
times : float, timedelta or array-like of shape (n_times,), default=None
    The times at which to evaluate the target. None is a grid that is finer where events are
    more frequent. "median" and "quantile" take no times.""",
}

insert_shared_docs = DocstringSubstitution(_SHARED_DOCS)
