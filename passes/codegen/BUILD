# Compiles fused chains of element-wise operations and row reductions to machine code and to PTX.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "codegen",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//runtime/base/error",
        "//runtime/program",
    ],
)
