# The one error type for users' mistakes, and the one place that turns errors into exit statuses.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "error",
    srcs = ["user_error.cc"],
    hdrs = ["user_error.h"],
    visibility = ["//tools/layers:from_base"],
)
