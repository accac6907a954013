# Turns the rows that a model selects by the data into masks.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "selection",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//runtime/base/error",
    ],
)
