# Finds the positions of a row that cannot reach the loss, and leaves out the work on them.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "positions",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/floors:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//runtime/kernels:operators",
    ],
)
