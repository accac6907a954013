# Checkpoints: each rank's share, the manifest that makes them count, and reading them on any layout.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "checkpoint",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    visibility = ["//tools/layers:from_io"],
    deps = [
        "//runtime/io/safetensors",
        "//runtime/base/error",
        "//runtime/base/file",
        "//runtime/base/names",
        "//runtime/program",
        "//runtime/program:torch_types",
        "//runtime/io/weights",
        "//third_party:xxhash",
    ],
)
