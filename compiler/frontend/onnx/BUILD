# Reads an ONNX file, tells its weights from its constants, runs its graph and writes trained copies.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "onnx",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "onnx_model.h",
            "tensors.h",
        ],
    ),
    hdrs = [
        "onnx_model.h",
        "tensors.h",
    ],
    local_defines = [
        "ONNX_ML=1",
        "ONNX_NAMESPACE=onnx",
    ],
    precompiled = "torch",
    visibility = ["//tools/layers:from_compiler"],
    deps = [
        "//compiler/frontend:model",
        "//compiler/frontend/onnx/operators",
        "//compiler/frontend/provenance",
        "//runtime/base/error",
        "//runtime/base/file",
        "//third_party:onnx",
    ],
)
