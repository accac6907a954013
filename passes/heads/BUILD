# Keeps the logits of a large linear head from ever being whole.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "heads",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//runtime/engine/kernels:operators",
    ],
)
