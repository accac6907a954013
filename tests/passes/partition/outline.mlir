// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-differentiate --baton-split-at=paths=second --baton-outline | FileCheck %s

// CHECK-NOT: @model$step
// CHECK-LABEL: @chunk0$forward() -> (!baton.tensor<f32[n,64]> {baton.slot = 0
// CHECK: baton.read @first.weight
// CHECK-LABEL: @chunk0$backward
// CHECK: tanh_backward
// CHECK-LABEL: @chunk0$weight
// CHECK: into @first.weight
// CHECK-LABEL: @chunk1$forward(%arg0: !baton.tensor<f32[n,64]> {baton.slot = 0
// CHECK: baton.report "loss"
// CHECK-LABEL: @chunk1$weight
// CHECK: into @second.weight
