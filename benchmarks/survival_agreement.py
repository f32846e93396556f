"""Agreement with R's survival package, and the type I error of the proportionality test.

Usage: python benchmarks/survival_agreement.py DATA_DIRECTORY
"""

import sys
import tempfile

import numpy as np
import pandas as pd
from methods import run_r

import splinehal as sh

CGD_COVARIATES = ["treatment", "sex", "age", "height", "weight", "inheritance"]


def build_outcome(data):
    if "stop" in data:
        return sh.events(data["stop"], data["event"], entry=data["start"], subject=data["id"])
    return sh.events(data["time"], data["event"], entry=data.get("entry"))


def compute_max_cox_difference(data, reference):
    """Compare absolute values: R sorts levels case-insensitively, which can flip a sign."""
    if "stop" in data:
        X = data[CGD_COVARIATES]
    else:
        X = data.drop(columns=["time", "event", "entry"], errors="ignore")
    model = sh.HALHazard(proportional=True, terms=".").fit(X, build_outcome(data))
    coefficients = model.coef_table()
    return np.abs(coefficients[list(reference)].abs() - reference.abs()).max(axis=None)


def compute_fraction_within_limits(data, reference, cause):
    """Return the fraction of event times where R's 95% interval, if any, contains the curve."""
    reference = reference.dropna()
    model = sh.HALHazard().fit(None, build_outcome(data))
    if cause is None:
        curve = model.predict_survival(None, reference["time"])[0]
    else:
        curve = model.predict_incidence(None, reference["time"], cause)[0]
    return (reference["low"].le(curve) & reference["high"].ge(curve)).mean()


def compute_rejection_rates(n_replicates=300):
    """Return the rates at the 5% level, after a lasso fit to a nonlinear proportional effect."""
    p_values = []
    for seed in range(n_replicates):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-1, 1, (300, 2))
        event_times = rng.exponential(np.exp(-X[:, 0] - np.sin(3 * X[:, 1])))
        censoring_times = rng.exponential(3, 300)
        model = sh.HALHazard(proportional=True, order=1, max_degree=1, n_knots=8, inference=False)
        y = sh.events(np.minimum(event_times, censoring_times), event_times <= censoring_times)
        model.fit(X, y)
        p_values.append(model.proportionality().set_index("column")["p_value"])
    return (pd.DataFrame(p_values) < 0.05).mean().round(3).to_dict()


def main(data_directory):
    with tempfile.TemporaryDirectory() as output_directory:
        run_r("survival_agreement.R", data_directory, output_directory)
        for name in ("rossi", "cgd", "channing"):
            difference = compute_max_cox_difference(
                pd.read_csv(f"{data_directory}/{name}.csv"),
                pd.read_csv(f"{output_directory}/cox_{name}"),
            )
            print(
                f"{name}: estimates and robust standard errors differ by at most {difference:.1e}"
            )
        for name, cause in (("gbsg2", None), ("channing", None), ("pbc", 1), ("pbc", 2)):
            file_name = f"{name}_{cause}" if cause else name
            reference = pd.read_csv(f"{output_directory}/{file_name}")
            fraction = compute_fraction_within_limits(
                pd.read_csv(f"{data_directory}/{name}.csv"), reference, cause
            )
            print(f"{name} {cause or ''}: {fraction:.1%} of the curve is inside", flush=True)
    print("Type I error of the proportionality test:", compute_rejection_rates())


if __name__ == "__main__":
    main(*sys.argv[1:])
