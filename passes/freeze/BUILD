# Takes the weights that the user names out of training.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "freeze",
    srcs = ["freeze.cc"],
    hdrs = ["freeze.h"],
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//runtime/base/error",
        "//runtime/base/names",
    ],
)
