# Watches the ranks of a run: who failed first, who has gone silent, and at which step all stop.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "supervisor",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/layers:from_app"],
    deps = [
        "//runtime/base/error",
        "//runtime/base/file",
        "//runtime/engine/transport:activity",
    ],
)
