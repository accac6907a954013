// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-differentiate --baton-split-at=paths=second | FileCheck %s
// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-differentiate --baton-split-at=paths=first:end | FileCheck %s
// RUN: not baton-opt %S/../Inputs/two_layers.mlir --baton-differentiate --baton-split-at=paths=secnd 2>&1 | FileCheck %s --check-prefix=TYPO

// CHECK: baton.aten tanh(
// CHECK-NOT: baton.aten mm
// CHECK: baton.cut
// CHECK: baton.aten mm

// TYPO: did you mean 'second'
