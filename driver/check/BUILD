# Compares a compiled layout's gradients with those of the uncut model under LibTorch's autograd.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "check",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_driver"],
    deps = [
        "//compiler/frontend",
        "//compiler/ir",
        "//compiler/tracer",
        "//runtime/engine/executor",
        "//runtime/engine/step",
        "//runtime/program",
    ],
)
