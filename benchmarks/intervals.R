# Fits mgcv to each replicate in train.csv, and writes its estimates and standard errors at test.csv.
# Usage: Rscript intervals.R DIRECTORY FORMULA FAMILY
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
suppressMessages(library(mgcv))
train <- read.csv("train.csv")
test <- read.csv("test.csv")
formula <- as.formula(paste("y ~", arguments[2]))
if ("cluster" %in% names(train)) {
  train$cluster <- factor(train$cluster)
  test$cluster <- train$cluster[1]
  formula <- update(formula, ~ . + s(cluster, bs = "re"))
}

results <- lapply(split(train, train$replicate), function(replicate_data) {
  fit <- bam(formula, family = arguments[3], data = replicate_data, method = "fREML")
  link <- predict(fit, test, se.fit = TRUE, exclude = if (!is.null(replicate_data$cluster)) "s(cluster)")
  c(link$fit, link$se.fit)
})
write.table(do.call(rbind, results), "result.txt", row.names = FALSE, col.names = FALSE)
