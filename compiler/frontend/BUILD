# What every model format looks like to the compiler, and the choice of a reader for a file.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_compiler"])

baton_library(
    name = "model",
    srcs = ["meta_tensor.cc"],
    hdrs = [
        "loss_settings.h",
        "meta_tensor.h",
        "model.h",
    ],
    precompiled = "torch",
    deps = ["//runtime/program"],
)

baton_library(
    name = "frontend",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "fractions.cc",
            "meta_tensor.cc",
        ],
    ) + [
        "any_length.h",
        "buffer_gradients.h",
    ],
    hdrs = ["frontend.h"],
    precompiled = "mlir",
    deps = [
        ":model",
        "//compiler/frontend/exported",
        "//compiler/frontend/onnx",
        "//compiler/frontend/torchscript",
        "//compiler/ir",
        "//compiler/tracer",
        "//runtime/base/error",
        "//runtime/base/names",
    ],
)

baton_library(
    name = "fractions",
    srcs = ["fractions.cc"],
    hdrs = ["fractions.h"],
    precompiled = "torch",
    visibility = ["//compiler:__subpackages__"],
)
