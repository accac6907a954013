# Takes one rank through a job: its batches, steps, validations, checkpoints and reports.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//visibility:public"])

baton_library(
    name = "training",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    deps = [
        "//runtime/host",
        "//runtime/job",
        "//runtime/program:guards",
        "//runtime/supervisor",
        "//runtime/train",
    ],
)
