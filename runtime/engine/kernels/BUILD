# Computations on tensors: Baton's own operators, and the CPU kernels that beat LibTorch's.

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_engine"])

baton_library(
    name = "operators",
    srcs = [
        "banded_attention.cc",
        "batch_statistics.cc",
        "by_autograd.cc",
        "causal_conv.cc",
        "cuda_attention.cc",
        "experts.cc",
        "head_loss.cc",
        "linear_attention.cc",
        "operators.cc",
        "portable_attention.cc",
        "portable_scans.cc",
        "prefixes.cc",
        "quantized.cc",
        "recurrence.cc",
        "row_sums.h",
        "scans.cc",
        "selective_scan.cc",
    ],
    hdrs = [
        "by_autograd.h",
        "experts.h",
        "head_loss.h",
        "operators.h",
        "portable_attention.h",
        "prefixes.h",
        "quantized.h",
        "scans.h",
    ],
    precompiled = "torch",
    visibility = ["//tools/layers:from_engine"],
    deps = [
        ":layers",
        ":products",
        ":simd",
        "//runtime/program",
        "//runtime/program:torch_types",
    ],
    alwayslink = True,
)

# The precompiled headers are built without OpenMP, so this is the one file that has it.
cc_library(
    name = "parallel",
    srcs = ["parallel.cc"],
    hdrs = ["parallel.h"],
    copts = ["-fopenmp"],
    linkopts = ["-lomp"],
    deps = ["//third_party:torch"],
)

baton_library(
    name = "simd",
    srcs = ["simd.cc"],
    hdrs = [
        "simd.h",
        "vector_math.h",
    ],
    deps = [":parallel"],
)

baton_library(
    name = "executable_code",
    srcs = ["executable_code.cc"],
    hdrs = ["executable_code.h"],
    deps = [
        ":simd",
        "//runtime/program",
    ],
)

baton_library(
    name = "random",
    srcs = ["random.cc"],
    hdrs = ["random.h"],
    precompiled = "torch",
    deps = [
        ":simd",
        "//runtime/program",
    ],
)

baton_library(
    name = "buffer",
    srcs = ["buffer.cc"],
    hdrs = ["buffer.h"],
    precompiled = "torch",
    visibility = ["//tools/layers:from_engine"],
    deps = ["//third_party:mimalloc"],
)

baton_library(
    name = "products",
    srcs = [
        "convolution.cc",
        "filter_gradient.cc",
        "matmul.cc",
        "matrix.cc",
        "tile.cc",
        "window.cc",
    ],
    hdrs = [
        "convolution.h",
        "filter_gradient.h",
        "matmul.h",
        "matrix.h",
        "tile.h",
        "window.h",
    ],
    deps = [
        ":buffer",
        ":simd",
    ],
)

baton_library(
    name = "layers",
    srcs = [
        "attention.cc",
        "attention_block.cc",
        "attention_block.h",
        "attention_rows.cc",
        "column_sums.h",
        "half_product.cc",
        "head_panels.cc",
        "head_panels.h",
        "joining.cc",
        "normalization.cc",
        "pointwise.cc",
        "pooling.cc",
        "tensors.cc",
    ],
    hdrs = [
        "attention.h",
        "attention_rows.h",
        "band.h",
        "half_product.h",
        "joining.h",
        "normalization.h",
        "pointwise.h",
        "pooling.h",
        "tensors.h",
    ],
    precompiled = "torch",
    deps = [
        ":buffer",
        ":products",
        ":simd",
    ],
)
