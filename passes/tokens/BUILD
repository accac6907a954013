# Leaves out the tokens that cannot reach the loss, reads attention's masks, and fuses a head with its loss.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "tokens",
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
