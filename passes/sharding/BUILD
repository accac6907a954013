# The sharding model: a value's placement along one axis of the mesh, and its propagation through calls.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "sharding",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
    ],
)
