# Generates the backward graph.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "autodiff",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//third_party:compiler_side"],
    deps = [
        "//compiler/frontend/tracer",
        "//compiler/ir",
        "//runtime/error",
    ],
)
