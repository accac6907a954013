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
            "sample.h",
        ],
    ),
    hdrs = [
        "commands.h",
        "compilation.h",
        "options.h",
        "sample.h",
    ],
    precompiled = "mlir",
    visibility = ["//tools/floors:from_driver"],
    deps = [
        "//compiler/emit",
        "//compiler/frontend",
        "//compiler/frontend/onnx",
        "//compiler/ir",
        "//compiler/operators",
        "//driver/check",
        "//driver/inspect:page",
        "//driver/inspect:summary",
        "//passes/codegen",
        "//passes/cost",
        "//passes/cost:device",
        "//passes/distribute:proof",
        "//passes/layout",
        "//passes/layout:request",
        "//passes/partition",
        "//passes/pipeline",
        "//passes/positions",
        "//passes/tensor",
        "//runtime/artifact",
        "//runtime/data",
        "//runtime/error",
        "//runtime/executor",
        "//runtime/gpu",
        "//runtime/job",
        "//runtime/kernels:buffer",
        "//runtime/launch",
        "//runtime/optim",
        "//runtime/program:guards",
        "//runtime/train",
        "//runtime/weights",
    ],
)
