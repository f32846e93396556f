"""Error of the log spectrum and of Welch's estimate at its best segment length, and coverage.

Usage: python benchmarks/spectra.py [REPLICATES] [FIRST_SEED]
"""

import sys

import numpy as np
import pandas as pd
from scipy import signal

import splinehal as sh

# The moving-average and autoregressive polynomials of each process.
PROCESSES = {
    "AR(1)": ([1], [1, -0.8]),
    "AR(2)": ([1], [1, -1.35, 0.85]),
    "AR(4)": ([1], [1, -2.7607, 3.8106, -2.6535, 0.9238]),
    "ARMA(2, 2)": ([1, 0.5, 0.7], [1, -0.9, 0.6]),
    "seasonal": ([1], [1, *[0] * 11, -0.8]),
    "resonance": ([1, 0.556, 0.81], [1, 0.612, 0.98]),
}


def run_replicate(polynomials, n, seed):
    series = signal.lfilter(*polynomials, np.random.default_rng(seed).normal(size=n + 1000))[1000:]
    frequencies = np.arange(1, n // 2) / n
    truth = 2 * np.abs(signal.freqz(*polynomials, frequencies, fs=1)[1]) ** 2

    def compute_log_rmse(estimate):
        return np.sqrt(np.mean(np.log(estimate / truth) ** 2))

    def is_covered(table):
        return table["conf_low"].le(truth) & table["conf_high"].ge(truth)

    model = sh.HALSpectrum().fit(series)
    pointwise = model.confint(frequencies)
    band = model.confint(frequencies, simultaneous=True)
    result = {
        "splinehal": compute_log_rmse(model.predict(frequencies)),
        "lines": len(model.lines_),
        "coverage": is_covered(pointwise).mean(),
        "band": is_covered(band).all(),
    }
    for segment_length in (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256):
        estimate = signal.welch(
            series - series.mean(), nperseg=segment_length, nfft=n, detrend=False
        )[1]
        result[segment_length] = compute_log_rmse(estimate[1 : n // 2])
    return result


def main(n_replicates=50, first_seed=0):
    summaries = {}
    for name, polynomials in PROCESSES.items():
        for n in (256, 2048):
            seeds = range(first_seed, first_seed + n_replicates)
            means = pd.DataFrame([run_replicate(polynomials, n, seed) for seed in seeds]).mean()
            summaries[name, n] = {**means[:4], "welch": means[4:].min()}
    print(pd.DataFrame(summaries).T.round(3))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
