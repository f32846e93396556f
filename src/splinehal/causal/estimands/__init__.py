"""One module for each public estimand, with its result class if it extends `Effect`.

An estimand of a discrete treatment reads a `DiscreteProblem`, calls `fit_targeted`, and passes its
contrast coefficients to `TargetedFit.compute_contrasts`. `causal.tables` formats the result.
"""
