# Fits one R baseline to train.csv in a directory, and writes its predictions for test.csv.
# Usage: Rscript baselines.R DIRECTORY METHOD FAMILY
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
method <- arguments[2]
family <- arguments[3]
train <- read.csv("train.csv", stringsAsFactors = TRUE)
test <- read.csv("test.csv")
x <- train[names(test)]
suppressMessages(library(if (method == "hal9001") "hal9001" else "mgcv", character.only = TRUE))
set.seed(0)

# A level that occurs only in the test rows becomes the most frequent one.
for (name in names(Filter(is.factor, x))) {
  test[[name]] <- factor(test[[name]], levels(x[[name]]))
  test[[name]][is.na(test[[name]])] <- names(which.max(table(x[[name]])))
}

# Smooth terms for numbers, and random effects for factors with many levels.
build_additive_formula <- function() {
  n_distinct <- sapply(x, function(column) length(unique(column)))
  smooth_terms <- ifelse(sapply(x, is.factor),
    sprintf("s(%s, bs = 're')", names(x)),
    sprintf("s(%s, k = %d)", names(x), pmin(n_distinct - 1L, 10L))
  )
  reformulate(ifelse(n_distinct > 4, smooth_terms, names(x))[n_distinct > 1], "y")
}

if (method == "mgcv" && prod(dim(x)) > 50000) method <- "bam"
seconds <- system.time(fit <- switch(method,
  bam = bam(build_additive_formula(), family = family, data = train, discrete = TRUE),
  mgcv = gam(build_additive_formula(), family = family, data = train, method = "REML"),
  hal9001 = fit_hal(as.matrix(x), train$y, family = family)
))[["user.self"]]

prediction <- if (method == "hal9001") {
  predict(fit, new_data = as.matrix(test))
} else {
  predict(fit, test, type = "response")
}
writeLines(format(c(seconds, prediction), digits = 15), "result.txt")
