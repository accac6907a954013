# Starts a run's processes, or joins those of a launcher, and connects them.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_app"])

baton_library(
    name = "launch",
    srcs = [
        "check_options.cc",
        "children.cc",
        "device.cc",
        "placement.cc",
        "run.cc",
    ],
    hdrs = [
        "check_options.h",
        "children.h",
        "device.h",
        "inheritance.h",
        "placement.h",
        "run.h",
    ],
    precompiled = "torch",
    deps = [
        "//runtime/app/job",
        "//runtime/app/supervisor",
        "//runtime/base/host",
        "//runtime/engine/gpu",
        "//runtime/engine/kernels:operators",
        "//runtime/engine/transport:backend",
    ],
)

baton_library(
    name = "rank_process",
    srcs = [
        "kernel_check.cc",
        "kernel_trials.cc",
        "meeting.cc",
        "meeting.h",
        "membership.h",
        "rank_process.cc",
        "rendezvous.cc",
        "rendezvous.h",
    ],
    hdrs = [
        "kernel_check.h",
        "kernel_trials.h",
        "rank_process.h",
    ],
    precompiled = "torch",
    deps = [
        ":launch",
        "//runtime/app/training",
        "//runtime/base/file:cache",
        "//runtime/engine/kernels:buffer",
        "//runtime/engine/transport",
        "//runtime/engine/transport:deferring",
        "//runtime/engine/transport:shared_memory",
        "//runtime/program/artifact:encoding",
    ],
)
