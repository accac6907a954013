# Adds what a stage's replicas exchange within its functions: batch statistics, and sharded weights.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "replicas",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//runtime/program",
    ],
)
