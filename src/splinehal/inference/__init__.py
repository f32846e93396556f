"""Working models, their covariance, and confidence intervals and bands computed from them."""
