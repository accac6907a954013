# What Baton knows about each family of operators: one table, and the rules that its entries name.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "operators",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_compiler"],
    deps = [
        "//compiler/ir",
        "//runtime/program",
    ],
)
