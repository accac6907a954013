# Chooses the frozen weights that stay quantized, and makes the matmuls take their packed form.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "quantize",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//runtime/base/error",
    ],
)
