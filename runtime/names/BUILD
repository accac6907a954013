# Matches the names and patterns that users type.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "names",
    srcs = ["names.cc"],
    hdrs = ["names.h"],
    visibility = ["//visibility:public"],
)
