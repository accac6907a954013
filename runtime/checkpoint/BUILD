# Checkpoints: each rank's share, the manifest that makes them count, and reading them on any layout.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "checkpoint",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    visibility = ["//visibility:public"],
    deps = [
        "//runtime/data",
        "//runtime/error",
        "//runtime/file",
        "//runtime/names",
        "//runtime/program",
        "//runtime/program:torch_types",
        "//runtime/weights",
        "//third_party:xxhash",
    ],
)
