"""Prediction methods. Each maps a `Split` to test predictions and the CPU seconds of the fit.

Every method runs on one core. A classifier returns one column of probabilities per class.
"""

import itertools
import resource
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_datasets import Split

R_MEMORY_LIMIT_BYTES = 14 * 2**30
R_TIMEOUT_SECONDS = 1200


class MethodNotRunError(Exception):
    """The method does not handle this problem, or ran out of memory or time."""


def time_fit_and_predict(
    regressor, classifier, split: Split, x_train, x_test
) -> tuple[np.ndarray, float]:
    is_regression = split.family == "gaussian"
    start = time.process_time()
    model = (regressor if is_regression else classifier)().fit(x_train, split.y_train)
    seconds = time.process_time() - start
    return (model.predict if is_regression else model.predict_proba)(x_test), seconds


def encode_one_hot(split: Split) -> list[pd.DataFrame]:
    frames = [
        pd.get_dummies(x, drop_first=True, dtype=float) for x in (split.x_train, split.x_test)
    ]
    return [x.set_axis(range(x.shape[1]), axis=1).add_prefix("x") for x in frames]


def impute_missing_values(split: Split) -> list[pd.DataFrame]:
    """Replace missing numbers by the median, and levels by labels that R reads as text."""
    medians = split.x_train.median(numeric_only=True)
    categories = split.x_train.select_dtypes("category")
    frames = [
        x.fillna(medians).assign(
            **{name: "c" + x[name].cat.codes.astype(str) for name in categories}
        )
        for x in (split.x_train, split.x_test)
    ]
    return [x.set_axis(range(x.shape[1]), axis=1).add_prefix("x") for x in frames]


def run_splinehal(split: Split, **params) -> tuple[np.ndarray, float]:
    from splinehal import HALClassifier, HALRegressor, TooLargeError

    models = [partial(model, n_jobs=1, **params) for model in (HALRegressor, HALClassifier)]
    try:
        return time_fit_and_predict(*models, split, split.x_train, split.x_test)
    except TooLargeError as error:
        raise MethodNotRunError(str(error)) from error


def run_random_forest(split: Split) -> tuple[np.ndarray, float]:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    models = (RandomForestRegressor, RandomForestClassifier)
    factories = [partial(model, n_estimators=300, random_state=0) for model in models]
    return time_fit_and_predict(*factories, split, *encode_one_hot(split))


def run_explainable_boosting(split: Split) -> tuple[np.ndarray, float]:
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    models = (ExplainableBoostingRegressor, ExplainableBoostingClassifier)
    factories = [partial(model, outer_bags=4, n_jobs=1, random_state=0) for model in models]
    return time_fit_and_predict(*factories, split, split.x_train, split.x_test)


def run_catboost(split: Split) -> tuple[np.ndarray, float]:
    """Fit the defaults, without combinations of categories."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    categories = list(split.x_train.select_dtypes("category"))
    params = {"cat_features": categories, "max_ctr_complexity": 1, "thread_count": 1}
    params |= {"verbose": False, "allow_writing_files": False}
    factories = [partial(model, **params) for model in (CatBoostRegressor, CatBoostClassifier)]
    # CatBoost rejects missing levels.
    frames = [
        x.assign(**{name: x[name].cat.codes for name in categories})
        for x in (split.x_train, split.x_test)
    ]
    return time_fit_and_predict(*factories, split, *frames)


def get_lightgbm_objective(split: Split) -> dict:
    return {
        "gaussian": {"objective": "l2"},
        "binomial": {"objective": "binary"},
        "multinomial": {"objective": "multiclass", "num_class": int(split.y_train.max()) + 1},
    }[split.family]


def run_lightgbm_cv(split: Split) -> tuple[np.ndarray, float]:
    """Cross-validate the defaults with early stopping, and average the five folds' models."""
    import lightgbm as lgb

    params = get_lightgbm_objective(split) | {"num_threads": 1, "verbose": -1}
    start = time.process_time()
    folds = lgb.cv(
        params,
        lgb.Dataset(split.x_train, split.y_train),
        num_boost_round=5000,
        stratified=False,
        callbacks=[lgb.early_stopping(20, verbose=False)],
        return_cvbooster=True,
    )["cvbooster"]
    seconds = time.process_time() - start
    predictions = folds.predict(split.x_test, num_iteration=folds.best_iteration, num_threads=1)
    return expand_binary_probabilities(np.mean(predictions, axis=0), split), seconds


def run_lightgbm(split: Split) -> tuple[np.ndarray, float]:
    """Tune tree and leaf size over eight settings by 5-fold early stopping, then refit."""
    import lightgbm as lgb

    common_params = {"learning_rate": 0.05, "feature_fraction": 0.8, "bagging_fraction": 0.8}
    common_params |= {"bagging_freq": 1, "num_threads": 1, "verbose": -1, "seed": 0}
    common_params |= get_lightgbm_objective(split)
    start = time.process_time()
    cv_results = []
    for n_leaves, min_leaf_size in itertools.product((4, 8, 31, 127), (5, 20)):
        params = common_params | {"num_leaves": n_leaves, "min_data_in_leaf": min_leaf_size}
        history = lgb.cv(
            params,
            lgb.Dataset(split.x_train, split.y_train),
            num_boost_round=3000,
            nfold=5,
            stratified=split.family != "gaussian",
            callbacks=[lgb.early_stopping(50, verbose=False)],
        )
        losses = next(values for name, values in history.items() if name.endswith("mean"))
        cv_results.append((losses[-1], len(losses), params))
    _, n_rounds, params = min(cv_results, key=lambda result: result[0])
    model = lgb.train(params, lgb.Dataset(split.x_train, split.y_train), n_rounds)
    seconds = time.process_time() - start
    return expand_binary_probabilities(model.predict(split.x_test), split), seconds


def expand_binary_probabilities(prediction: np.ndarray, split: Split) -> np.ndarray:
    return np.c_[1 - prediction, prediction] if split.family == "binomial" else prediction


def run_r(script: str, *arguments: str, timeout: int = R_TIMEOUT_SECONDS) -> None:
    command = ["Rscript", str(Path(__file__).with_name(script)), *arguments]
    limit_memory = partial(
        resource.setrlimit, resource.RLIMIT_AS, (R_MEMORY_LIMIT_BYTES, R_MEMORY_LIMIT_BYTES)
    )
    try:
        subprocess.run(
            command, check=True, capture_output=True, timeout=timeout, preexec_fn=limit_memory
        )
    except subprocess.CalledProcessError as error:
        raise MethodNotRunError(error.stderr.decode()[-200:]) from error
    except subprocess.TimeoutExpired as error:
        raise MethodNotRunError(f"timed out after {timeout} s") from error


def run_r_baseline(method: str, split: Split) -> tuple[np.ndarray, float]:
    if split.family == "multinomial":
        raise MethodNotRunError("no multinomial family")
    # bam takes categories as factors, since it handles many levels without dense indicators.
    x_train, x_test = impute_missing_values(split) if method == "bam" else encode_one_hot(split)
    with tempfile.TemporaryDirectory() as directory:
        x_train.assign(y=split.y_train).to_csv(f"{directory}/train.csv", index=False)
        x_test.to_csv(f"{directory}/test.csv", index=False)
        run_r("baselines.R", directory, method, split.family)
        result = np.loadtxt(f"{directory}/result.txt")
    return expand_binary_probabilities(result[1:], split), result[0]


METHODS = {
    "splinehal": run_splinehal,
    "lightgbm": run_lightgbm,
    "forest": run_random_forest,
    "ebm": run_explainable_boosting,
    "mgcv": partial(run_r_baseline, "mgcv"),
    "hal9001": partial(run_r_baseline, "hal9001"),
}
