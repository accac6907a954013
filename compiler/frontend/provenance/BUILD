# Where in the user's source the operators of an exported file come from, and the report of those that Baton lacks.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "provenance",
    srcs = [
        "place.cc",
        "unsupported.cc",
    ],
    hdrs = [
        "place.h",
        "unsupported.h",
    ],
    precompiled = "torch",
    visibility = ["//compiler/frontend:__subpackages__"],
    deps = [
        "//compiler/frontend:model",
        "//runtime/base/error",
    ],
)
