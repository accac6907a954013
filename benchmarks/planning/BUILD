# Times the planner alone, on made-up transformers.

load("//tools:rules.bzl", "baton_binary")

baton_binary(
    name = "planning",
    srcs = ["planning.cc"],
    deps = ["//passes/plan"],
)
