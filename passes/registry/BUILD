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
    visibility = ["//third_party:compiler_side"],
    deps = [
        "//compiler/ir",
        "//passes/autodiff",
        "//passes/distribute",
        "//passes/freeze",
        "//passes/layout",
        "//passes/layout:request",
        "//passes/loss",
        "//passes/partition",
        "//passes/precision",
        "//passes/rows",
        "//passes/simplify",
        "//runtime/error",
    ],
)
