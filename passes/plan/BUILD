# Chooses the cuts, the micro-batches and the schedule from a model's costs.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "plan",
    srcs = [
        "balance.cc",
        "balance.h",
        "candidate.cc",
        "candidate.h",
        "choices.cc",
        "choices.h",
        "outlook.cc",
        "planner.cc",
        "quotas.cc",
        "quotas.h",
        "refine.cc",
        "refine.h",
        "reorder.cc",
        "reorder.h",
        "segments.cc",
        "segments.h",
    ],
    hdrs = [
        "chain.h",
        "outlook.h",
        "planner.h",
    ],
    visibility = [
        "//tools/layers:from_passes",
    ],
    deps = [
        "//passes/schedule",
        "//runtime/base/error",
    ],
)
