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
    visibility = ["//tools/layers:from_driver"],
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
        "//passes/tensor",
        "//passes/tokens",
        "//runtime/app/job",
        "//runtime/app/launch",
        "//runtime/base/error",
        "//runtime/engine/executor",
        "//runtime/engine/gpu",
        "//runtime/engine/kernels:buffer",
        "//runtime/engine/optim",
        "//runtime/engine/step",
        "//runtime/io/data",
        "//runtime/io/weights",
        "//runtime/program:guards",
        "//runtime/program/artifact",
    ],
)
