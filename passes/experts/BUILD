# Finds layers of routed experts, gives them operations of their own, and shards them over replicas.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "experts",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//passes/sharding",
        "//runtime/base/error",
        "//runtime/engine/kernels:operators",
    ],
)
