# Fits one baseline to train.csv in the working directory, and writes its fit time and predictions.
# Usage: Rscript baseline_jobs.R METHOD FAMILY ORDER
arguments <- commandArgs(trailingOnly = TRUE)
method <- arguments[1]
family <- arguments[2]
order <- as.integer(arguments[3])
package <- switch(method, bam = "mgcv", glmnet = "glmnet", "hal9001")
suppressMessages(library(package, character.only = TRUE))
train <- read.csv("train.csv", stringsAsFactors = TRUE)
test <- read.csv("test.csv", stringsAsFactors = TRUE)
y <- if (family == "cox") as.matrix(train[c("time", "status")]) else train$y

read_design <- function(name, n_rows) {
  matrix(readBin(name, "double", file.size(name) / 8), n_rows)
}
x <- if (method == "glmnet") read_design("train.bin", nrow(train)) else data.matrix(train[names(test)])

# Additive, plus the one interaction of Friedman's function.
build_bam_formula <- function() {
  n_distinct <- sapply(train[names(test)], function(column) if (is.factor(column)) 0L else length(unique(column)))
  smooth_terms <- sprintf("s(%s, bs = 'cr', k = %d)", names(test), pmin(n_distinct, 10L))
  reformulate(c(ifelse(n_distinct > 4, smooth_terms, names(test)), "ti(x0, x1)"), "y")
}

set.seed(0)
cat("ready\n")
flush(stdout())
seconds <- system.time(fit <- switch(method,
  bam = bam(build_bam_formula(), family = family, data = train, discrete = TRUE),
  glmnet = cv.glmnet(x, y,
    family = family, foldid = train$fold, standardize = FALSE, lambda.min.ratio = 1e-4
  ),
  defaults = fit_hal(x, y, family = family),
  pairs = fit_hal(x, y,
    family = family, smoothness_orders = order, max_degree = 2, num_knots = c(32, 16),
    fit_control = list(foldid = train$fold)
  )
), gcFirst = FALSE)[["elapsed"]]
writeLines(format(seconds), "seconds.txt")

type <- if (family == "cox") "link" else "response"
prediction <- switch(method,
  bam = predict(fit, test, type = type),
  glmnet = predict(fit, read_design("test.bin", nrow(test)), s = "lambda.min", type = type),
  predict(fit, new_data = data.matrix(test), type = type)
)
writeLines(format(as.vector(prediction), digits = 15), "predictions.txt")
