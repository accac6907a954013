# The flags of `baton run`, and the command line of `baton-run`.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//visibility:public"])

baton_library(
    name = "cli",
    srcs = ["run_flags.cc"],
    hdrs = ["run_flags.h"],
    deps = ["//runtime/launch:options"],
)

baton_library(
    name = "runner_command",
    srcs = ["runner_command.cc"],
    hdrs = ["runner_command.h"],
    deps = [
        ":cli",
        "//runtime/error",
        "//runtime/launch",
        "//runtime/launch:rank_process",
    ],
)
