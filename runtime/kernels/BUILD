# Computations on tensors: Baton's own operators, and the CPU kernels that beat LibTorch's.

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools:rules.bzl", "baton_library")

package(default_visibility = [
    "//runtime:__subpackages__",
    "//tests:__subpackages__",
])

baton_library(
    name = "operators",
    srcs = [
        "operators.cc",
        "portable_attention.cc",
    ],
    hdrs = [
        "operators.h",
        "portable_attention.h",
    ],
    precompiled = "torch",
    visibility = ["//visibility:public"],
    alwayslink = True,
)

# The precompiled headers are built without OpenMP, so this is the one file that has it.
cc_library(
    name = "parallel",
    srcs = ["parallel.cc"],
    hdrs = ["parallel.h"],
    copts = ["-fopenmp"],
    linkopts = ["-lomp"],
    deps = ["//third_party:torch"],
)

baton_library(
    name = "simd",
    srcs = ["simd.cc"],
    hdrs = ["simd.h"],
    deps = [":parallel"],
)

baton_library(
    name = "random",
    srcs = ["random.cc"],
    hdrs = ["random.h"],
    precompiled = "torch",
    deps = [":simd"],
)
