# Folds constants and removes dead, doubled and idle operations.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "simplify",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
    ],
)
