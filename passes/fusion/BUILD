# Decides what runs as one kernel: chains for generated kernels, and gradients that their matmul adds up.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "fusion",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//passes/codegen",
    ],
)
