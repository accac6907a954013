# The safetensors format, which data, weights and checkpoints share.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "safetensors",
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
    precompiled = "torch",
    visibility = ["//tools/layers:from_io"],
    deps = [
        "//runtime/base/error",
        "//runtime/base/file",
        "//runtime/base/file:mapped_tensor",
        "//runtime/base/text",
        "//runtime/program",
        "//runtime/program:torch_types",
    ],
)
