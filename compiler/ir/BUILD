# The baton dialect of MLIR.

load("//third_party:tablegen.bzl", "tablegen")
load("//tools:rules.bzl", "baton_library")

tablegen(
    name = "dialect_sources",
    src = "dialect.td",
    outs = {
        "attributes.cc.inc": "-gen-attrdef-defs",
        "attributes.h.inc": "-gen-attrdef-decls",
        "dialect.cc.inc": "-gen-dialect-defs",
        "dialect.h.inc": "-gen-dialect-decls",
        "types.cc.inc": "-gen-typedef-defs",
        "types.h.inc": "-gen-typedef-decls",
    },
)

tablegen(
    name = "op_sources",
    src = "ops.td",
    outs = {
        "ops.cc.inc": "-gen-op-defs",
        "ops.h.inc": "-gen-op-decls",
    },
    includes = [
        "dialect.td",
        "interfaces.td",
        "operator_ops.td",
    ],
)

tablegen(
    name = "interface_sources",
    src = "interfaces.td",
    outs = {
        "interfaces.cc.inc": "-gen-op-interface-defs",
        "interfaces.h.inc": "-gen-op-interface-decls",
    },
)

baton_library(
    name = "ir",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    textual_hdrs = [
        ":dialect_sources",
        ":interface_sources",
        ":op_sources",
    ],
    visibility = ["//tools/layers:from_compiler"],
    deps = [
        "//compiler/frontend:model",
        "//runtime/base/error",
        "//runtime/engine/executor:arguments",
        "//runtime/program",
        "//runtime/program:torch_types",
    ],
)
