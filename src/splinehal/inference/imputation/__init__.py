"""Multiple imputation of missing covariates, for coefficients, averages and contrasts."""
