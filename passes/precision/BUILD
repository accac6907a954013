# Gives each weight the type that a rank computes with, and the type of its master.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "precision",
    srcs = ["weight_types.cc"],
    hdrs = ["weight_types.h"],
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
    ],
)
