# Proves that a batch can be cut into micro-batches, and makes their losses add up to the batch's.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "samples",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//compiler/tracer",
        "//passes/sharding",
    ],
)
