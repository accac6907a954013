# Derives tensor parallelism from the forward graph, and inserts its collectives.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "tensor",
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
