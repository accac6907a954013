# The one error type for users' mistakes, and the one place that turns errors into exit statuses.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "error",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/layers:from_base"],
)
