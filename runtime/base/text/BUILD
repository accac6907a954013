# Users' text: decoding it, comparing names in it, and parsing it as JSON.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "text",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/layers:from_base"],
    deps = [
        "//runtime/base/error",
        "//runtime/base/file",
        "//third_party:iconv",
        "//third_party:utf8proc",
    ],
)
