# Checkpoints: each rank's shard, the manifest that makes them count, and reading them on any layout.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "checkpoint",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    visibility = ["//tools/layers:from_io"],
    deps = [
        "//runtime/base/error",
        "//runtime/base/file",
        "//runtime/base/names",
        "//runtime/io/safetensors",
        "//runtime/io/weights",
        "//runtime/program",
        "//runtime/program:torch_types",
        "//third_party:xxhash",
    ],
)
