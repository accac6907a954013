# Tests of the generated kernels against LibTorch's.

load("//tools:rules.bzl", "baton_test")

baton_test(
    name = "codegen_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    precompiled = "mlir",
    deps = [
        "//compiler/emit",
        "//compiler/ir",
        "//compiler/tracer",
        "//passes/codegen",
        "//passes/fusion",
        "//runtime/engine/executor",
        "//runtime/engine/gpu",
        "//runtime/engine/optim",
    ],
)
