# Reads the names, patterns and numbers that users type.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "names",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/layers:from_base"],
)
