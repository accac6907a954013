# Generates the backward graph.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "autodiff",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/floors:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//compiler/tracer",
        "//runtime/error",
    ],
)
