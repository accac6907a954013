# Starting a run: its options, the launcher, and how each rank's process joins the others and trains.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//visibility:public"])

baton_library(
    name = "options",
    srcs = ["flag_table.cc"],
    hdrs = [
        "flag_table.h",
        "run_options.h",
    ],
    deps = ["//runtime/data:options"],
)

baton_library(
    name = "host",
    srcs = [
        "children.cc",
        "cores.cc",
        "network.cc",
        "placement.cc",
    ],
    hdrs = [
        "children.h",
        "cores.h",
        "inheritance.h",
        "network.h",
        "placement.h",
    ],
    deps = [
        "//runtime/error",
        "//runtime/file",
        "//runtime/supervisor",
    ],
)

baton_library(
    name = "device",
    srcs = ["device.cc"],
    hdrs = ["device.h"],
    precompiled = "torch",
    deps = [
        ":host",
        "//runtime/error",
        "//runtime/kernels:operators",
        "//runtime/program",
        "//runtime/transport:backend",
    ],
)

baton_library(
    name = "launch",
    srcs = [
        "check_options.cc",
        "job.cc",
        "job_warnings.cc",
        "out_folder.cc",
        "recall.cc",
        "run.cc",
        "run_notes.cc",
    ],
    hdrs = [
        "check_options.h",
        "job.h",
        "job_warnings.h",
        "out_folder.h",
        "recall.h",
        "run.h",
        "run_notes.h",
    ],
    precompiled = "torch",
    deps = [
        ":device",
        ":host",
        ":options",
        "//runtime/artifact",
        "//runtime/checkpoint",
        "//runtime/data",
        "//runtime/optim:options",
        "//runtime/report",
        "//runtime/weights",
    ],
)

baton_library(
    name = "rank_process",
    srcs = [
        "loader.cc",
        "loader.h",
        "meeting.cc",
        "meeting.h",
        "membership.h",
        "rank_process.cc",
        "rendezvous.cc",
        "rendezvous.h",
        "reporter.cc",
        "reporter.h",
        "training.cc",
        "training.h",
    ],
    hdrs = ["rank_process.h"],
    precompiled = "torch",
    deps = [
        ":launch",
        "//runtime/kernels:buffer",
        "//runtime/train",
        "//runtime/transport",
        "//runtime/transport:shared_memory",
    ],
)
