# The one list of passes that both `baton` and `baton-opt` run.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "pipeline",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//passes/autodiff",
        "//passes/distribute",
        "//passes/experts",
        "//passes/freeze",
        "//passes/fusion",
        "//passes/gpu",
        "//passes/heads",
        "//passes/layout",
        "//passes/loss",
        "//passes/partition",
        "//passes/precision",
        "//passes/quantize",
        "//passes/replicas",
        "//passes/samples",
        "//passes/selection",
        "//passes/simplify",
        "//passes/tensor",
        "//passes/tokens",
    ],
)
