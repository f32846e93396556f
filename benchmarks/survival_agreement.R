# Cox fits with robust standard errors, and product-limit estimates, from R's survival package.
# Usage: Rscript survival_agreement.R DATA_DIRECTORY OUTPUT_DIRECTORY
library(survival)
directories <- commandArgs(trailingOnly = TRUE)
read_dataset <- function(name) read.csv(file.path(directories[1], paste0(name, ".csv")))
write_result <- function(name, result) write.csv(result, file.path(directories[2], name), row.names = FALSE)
extract_coefficients <- function(fit) cbind(estimate = coef(fit), std_error = sqrt(diag(vcov(fit))))
extract_confidence_limits <- function(fit) with(summary(fit), cbind(time, low = lower, high = upper))

write_result("cox_rossi", extract_coefficients(coxph(Surv(time, event) ~ ., read_dataset("rossi"), robust = TRUE)))
write_result("cox_cgd", extract_coefficients(coxph(
  Surv(start, stop, event) ~ treatment + sex + age + height + weight + inheritance,
  read_dataset("cgd"), cluster = id
)))
channing <- read_dataset("channing")
write_result("cox_channing", extract_coefficients(coxph(
  Surv(entry, time, event) ~ sex, channing, robust = TRUE, id = seq_along(time)
)))
write_result("gbsg2", extract_confidence_limits(survfit(Surv(time, event) ~ 1, read_dataset("gbsg2"), conf.type = "log-log")))
write_result("channing", extract_confidence_limits(survfit(Surv(entry, time, event) ~ 1, channing, conf.type = "log-log")))
states <- summary(survfit(Surv(time, factor(event)) ~ 1, read_dataset("pbc"), conf.type = "log-log"))
for (cause in 1:2) {
  write_result(paste0("pbc_", cause), with(states, cbind(
    time, low = lower[, cause + 1], high = upper[, cause + 1]
  )))
}
