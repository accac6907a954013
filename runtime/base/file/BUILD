# Files: descriptors that close themselves, checked reading, and writing that is whole or nothing.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "file",
    srcs = [
        "atomic_file.cc",
        "changes.cc",
        "descriptor.cc",
        "input_file.cc",
        "shared_copy.cc",
    ],
    hdrs = [
        "atomic_file.h",
        "changes.h",
        "descriptor.h",
        "input_file.h",
        "shared_copy.h",
    ],
    visibility = ["//tools/layers:from_base"],
    deps = [
        "//runtime/base/error",
        "//third_party:xxhash",
    ],
)

baton_library(
    name = "mapped_tensor",
    srcs = ["mapped_tensor.cc"],
    hdrs = ["mapped_tensor.h"],
    precompiled = "torch",
    visibility = ["//tools/layers:from_base"],
)

baton_library(
    name = "cache",
    srcs = ["cache.cc"],
    hdrs = ["cache.h"],
    visibility = ["//tools/layers:from_base"],
    deps = ["//runtime/base/error"],
)
