# Takes one rank through a job: its batches, steps, validations, checkpoints and reports.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_app"])

baton_library(
    name = "training",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    deps = [
        "//runtime/base/host",
        "//runtime/app/job",
        "//runtime/program:guards",
        "//runtime/app/supervisor",
        "//runtime/engine/step",
    ],
)
