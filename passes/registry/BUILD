# Every phase of the compiler as an MLIR pass, for baton-opt.

load("//third_party:tablegen.bzl", "tablegen")
load("//tools:rules.bzl", "baton_library")

tablegen(
    name = "pass_sources",
    src = "passes.td",
    outs = {"passes.h.inc": "-gen-pass-decls -name Baton"},
)

baton_library(
    name = "registry",
    srcs = ["passes.cc"],
    hdrs = ["passes.h"],
    precompiled = "mlir",
    textual_hdrs = [":pass_sources"],
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//passes/partition",
        "//passes/pipeline",
        "//runtime/base/error",
    ],
)
