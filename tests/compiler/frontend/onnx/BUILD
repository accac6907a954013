# The ONNX frontend: ONNX's own node cases, and the reading and writing of files.

load("//tools:rules.bzl", "baton_test")

baton_test(
    name = "onnx_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = ["//:docs/onnx.md"],
    local_defines = [
        "ONNX_ML=1",
        "ONNX_NAMESPACE=onnx",
    ],
    precompiled = "torch",
    deps = [
        "//compiler/frontend/onnx",
        "//runtime/base/error",
        "//third_party:onnx",
    ],
)
