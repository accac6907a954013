# Turns the finished IR into the plain structs and the texts of an artifact.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "emit",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_compiler"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//runtime/program",
    ],
)
