# The public C++ interface, and the shared library that holds it.

load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//visibility:public"])

baton_library(
    name = "api",
    srcs = ["baton.cc"],
    hdrs = ["baton.h"],
    includes = ["."],
    precompiled = "torch",
    deps = [
        "//driver/cli",
        "//runtime/app/training",
        "//runtime/engine/transport:blocking",
        "//runtime/program/artifact",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libbaton.so",
    linkshared = True,
    deps = [":api"],
)
