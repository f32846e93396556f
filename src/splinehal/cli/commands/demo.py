"""`splinehal demo`: a complete analysis of real data that needs no download."""

from sklearn.datasets import load_diabetes

from splinehal.cli.output.terminal import print_stdout, print_summary, print_table
from splinehal.display.progress import show_progress
from splinehal.estimators.regression.regressor import HALRegressor

_BLOOD_TEST_NAMES = {
    "s1": "cholesterol",
    "s2": "ldl",
    "s3": "hdl",
    "s4": "cholesterol_to_hdl",
    "s5": "log_triglycerides",
    "s6": "glucose",
}


def show_demo() -> None:
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X = X.rename(columns=_BLOOD_TEST_NAMES)
    print_stdout(
        "How far diabetes progressed in a year (Efron, Hastie, Johnstone and Tibshirani, 2004)."
    )
    with show_progress(prints_stages=True):
        estimator = HALRegressor(n_jobs=-1).fit(X, y)
    print_summary(estimator.summary("progression"))
    patients = X.head(5)
    intervals = estimator.confint(patients).drop(columns="extrapolated")
    print_table(
        "Mean progression of patients like the first five, with 95% intervals",
        patients[["age", "bmi", "bp"]].join(intervals),
    )
    print_stdout()
    print_stdout("For your own data: splinehal fit FILE --outcome COLUMN --model model.npz")
