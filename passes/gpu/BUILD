# Prepares a step for the kernels that are generated for GPUs.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "gpu",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//passes/partition",
    ],
)
