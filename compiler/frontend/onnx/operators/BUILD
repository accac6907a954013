# One handler for each ONNX operator, grouped by family. A handler computes the operator by calling ATen.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "operators",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    visibility = ["//compiler/frontend/onnx:__pkg__"],
    deps = ["//runtime/base/error"],
)
