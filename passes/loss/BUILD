# Finds the loss among a model's outputs.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "loss",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//runtime/base/error",
    ],
)
