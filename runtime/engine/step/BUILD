# One rank's part of training: its actions, its update, and its share in saving the weights.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "step",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    visibility = ["//tools/layers:from_engine"],
    deps = [
        "//runtime/engine/executor",
        "//runtime/engine/gpu",
        "//runtime/engine/kernels:buffer",
        "//runtime/engine/optim",
        "//runtime/engine/transport",
        "//runtime/engine/transport:blocking",
        "//runtime/io/checkpoint",
        "//runtime/io/data",
        "//runtime/io/report",
        "//runtime/io/weights",
        "//runtime/program",
        "//runtime/program:torch_types",
    ],
)
