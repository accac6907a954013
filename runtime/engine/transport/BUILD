# How tensors get from one rank to another: one interface, and its implementations.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_engine"])

baton_library(
    name = "activity",
    hdrs = ["activity.h"],
)

baton_library(
    name = "transport",
    srcs = [
        "collectives.cc",
        "mixed.cc",
        "transport.cc",
    ],
    hdrs = [
        "mixed.h",
        "place.h",
        "transport.h",
    ],
    precompiled = "torch",
    deps = [":activity"],
)

baton_library(
    name = "blocking",
    srcs = ["blocking.cc"],
    hdrs = ["blocking.h"],
    precompiled = "torch",
    visibility = ["//tools/layers:from_engine"],
    deps = [":transport"],
)

baton_library(
    name = "deferring",
    srcs = ["deferring.cc"],
    hdrs = ["deferring.h"],
    precompiled = "torch",
    deps = [
        ":transport",
        "//runtime/program",
    ],
)

baton_library(
    name = "shared_memory",
    srcs = [
        "shared_memory.cc",
        "shared_region.cc",
    ],
    hdrs = [
        "shared_memory.h",
        "shared_region.h",
    ],
    precompiled = "torch",
    deps = [
        ":transport",
        "//runtime/base/file",
        "//runtime/program",
    ],
)

baton_library(
    name = "backend",
    srcs = [
        "backend.cc",
        "gloo.cc",
        "nccl.cc",
    ],
    hdrs = [
        "backend.h",
        "gloo.h",
        "nccl.h",
    ],
    precompiled = "torch",
    deps = [
        ":transport",
        "//runtime/base/error",
        "//runtime/program",
        "//third_party/gloo",
    ],
)
