# Training data: a reader for each kind of file, the check against a program, and the order of the samples.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_io"])

baton_library(
    name = "options",
    hdrs = ["options.h"],
)

baton_library(
    name = "data",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["options.h"],
    ),
    precompiled = "torch",
    deps = [
        ":options",
        "//runtime/base/error",
        "//runtime/base/file",
        "//runtime/base/file:mapped_tensor",
        "//runtime/base/names",
        "//runtime/base/text",
        "//runtime/io/safetensors",
        "//runtime/program",
        "//runtime/program:torch_types",
        "//third_party:arrow",
        "//third_party:images",
        "//third_party:xxhash",
        "//third_party:zip",
    ],
)
