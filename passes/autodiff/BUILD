# Generates the backward graph.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "autodiff",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//compiler/tracer",
        "//runtime/base/error",
    ],
)
