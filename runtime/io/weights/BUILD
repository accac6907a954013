# A model's weights in files: those that a run is given, and those that it writes.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "weights",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    visibility = ["//tools/layers:from_io"],
    deps = [
        "//runtime/base/error",
        "//runtime/base/file",
        "//runtime/base/file:mapped_tensor",
        "//runtime/base/names",
        "//runtime/io/data",
        "//runtime/program",
        "//runtime/program:torch_types",
        "//third_party:xxhash",
    ],
)
