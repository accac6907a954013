# Watches the ranks of a run: who failed first, who has gone silent, and at which step all stop.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "supervisor",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//runtime:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//runtime/file",
        "//runtime/transport:activity",
    ],
)
