# Compares a compiled layout's gradients with those of the uncut model under LibTorch's autograd.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "check",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//third_party:compiler_side"],
    deps = [
        "//compiler/frontend",
        "//compiler/frontend/tracer",
        "//compiler/ir",
        "//runtime/executor",
        "//runtime/program",
        "//runtime/train",
    ],
)
