// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-differentiate --baton-split-at=paths=second --baton-outline | FileCheck %s

// CHECK-NOT: @model$step
// CHECK-LABEL: @stage0$forward() -> (!baton.tensor<f32[n,64]> {baton.slot = 0
// CHECK: baton.read @first.weight
// CHECK-LABEL: @stage0$backward
// CHECK: tanh_backward
// CHECK-LABEL: @stage0$weight
// CHECK: into @first.weight
// CHECK-LABEL: @stage1$forward(%arg0: !baton.tensor<f32[n,64]> {baton.slot = 0
// CHECK: baton.report "loss"
// CHECK-LABEL: @stage1$weight
// CHECK: into @second.weight
