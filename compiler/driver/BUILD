# Takes a model file through the compiler's phases, and carries out the commands that compile.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "driver",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "commands.h",
            "compilation.h",
            "options.h",
        ],
    ),
    hdrs = [
        "commands.h",
        "compilation.h",
        "options.h",
    ],
    precompiled = "mlir",
    visibility = ["//third_party:compiler_side"],
    deps = [
        "//compiler/check",
        "//compiler/emit",
        "//compiler/frontend",
        "//compiler/frontend/onnx",
        "//compiler/inspect:summary",
        "//compiler/ir",
        "//passes/autodiff",
        "//passes/codegen",
        "//passes/cost",
        "//passes/cost:device",
        "//passes/distribute",
        "//passes/distribute:proof",
        "//passes/freeze",
        "//passes/layout",
        "//passes/layout:request",
        "//passes/loss",
        "//passes/partition",
        "//passes/precision",
        "//passes/rows",
        "//passes/simplify",
        "//runtime/artifact",
        "//runtime/data",
        "//runtime/error",
        "//runtime/executor",
        "//runtime/kernels:buffer",
        "//runtime/launch",
        "//runtime/optim",
        "//runtime/weights",
    ],
)
