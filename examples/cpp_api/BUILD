# A C++ program that compiles a model and trains it on data of its own.

load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "spirals",
    srcs = ["spirals.cc"],
    deps = ["//api"],
)
