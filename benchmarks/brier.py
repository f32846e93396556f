"""The integrated Brier score on real data sets, by repeated 5-fold cross-validation.

Usage: python benchmarks/brier.py DATA_DIRECTORY [REPEATS] [SEED]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold
from sksurv.metrics import integrated_brier_score
from survival_baselines import predict_cox_survival, predict_forest_survival

import splinehal as sh

DATASETS = ("gbsg2", "whas500", "rossi", "pbc")
BASELINES = {"cox": predict_cox_survival, "forest": predict_forest_survival}


def compute_fold_scores(table, n_repeats, seed):
    """Yield each method's integrated Brier score in each fold.

    In pbc the event is death or a transplant. The baselines use one-hot encoding and median
    imputation.
    """
    X = table.drop(columns=["time", "event", "length_of_stay"], errors="ignore")
    y = sh.events(table["time"], table["event"] > 0)
    times = np.linspace(*np.quantile(y["time"][y["event"]], [0.1, 0.9]), 30)
    X_encoded = pd.get_dummies(X, drop_first=True, dtype=float)
    splitter = RepeatedStratifiedKFold(n_splits=5, n_repeats=n_repeats, random_state=seed)
    for train, test in splitter.split(X, y["event"]):
        X_imputed = X_encoded.fillna(X_encoded.iloc[train].median())
        # Impute test values in the columns that have no missing value in the training fold.
        is_complete_in_training = X.iloc[train].notna().all()
        X_test = X.iloc[test].fillna(X.iloc[train].loc[:, is_complete_in_training].mode().iloc[0])
        model = sh.HALHazard(inference=False).fit(X.iloc[train], y[train])
        curves = {"splinehal": model.predict_survival(X_test, times)}
        for name, predict in BASELINES.items():
            curves[name] = predict(X_imputed.iloc[train], y[train], X_imputed.iloc[test], times)
        is_in_test_range = times >= y["time"][test].min()
        yield {
            name: integrated_brier_score(
                y, y[test], survival[:, is_in_test_range], times[is_in_test_range]
            )
            for name, survival in curves.items()
        }


def main(data_directory, n_repeats=3, seed=0):
    results = {}
    for name in DATASETS:
        table = pd.read_csv(Path(data_directory) / f"{name}.csv")
        results[name] = pd.DataFrame(compute_fold_scores(table, int(n_repeats), int(seed))).mean()
    table = pd.DataFrame(results).T
    table["ratio"] = table["splinehal"] / table[list(BASELINES)].min(axis=1)
    table.loc["mean"] = table.mean()
    print(table.round(4))


if __name__ == "__main__":
    main(*sys.argv[1:])
