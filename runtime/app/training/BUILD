# Takes one rank through a job: its batches, steps, validations, checkpoints and reports.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_app"])

baton_library(
    name = "training",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    deps = [
        "//runtime/app/job",
        "//runtime/app/supervisor",
        "//runtime/base/host",
        "//runtime/engine/step",
        "//runtime/program:guards",
    ],
)
