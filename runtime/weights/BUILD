# A model's weights in files: those that a run is given, and those that it writes.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "weights",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    visibility = ["//visibility:public"],
    deps = [
        "//runtime/data",
        "//runtime/error",
        "//runtime/file",
        "//runtime/file:mapped_tensor",
        "//runtime/names",
        "//runtime/program",
        "//runtime/program:torch_types",
        "//third_party:xxhash",
    ],
)
