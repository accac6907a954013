// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-freeze=patterns=first | FileCheck %s
// RUN: not baton-opt %S/../Inputs/two_layers.mlir --baton-freeze=patterns=third 2>&1 | FileCheck %s --check-prefix=NONE

// CHECK: @first.weight frozen
// CHECK: @second.weight trained

// NONE: --freeze 'third' matches no parameter
