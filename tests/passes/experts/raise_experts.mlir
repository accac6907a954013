// RUN: baton-opt %S/../Inputs/experts.mlir --baton-raise-experts --baton-separate-samples \
// RUN:   | FileCheck %s --implicit-check-not=sort --implicit-check-not=baton.coupled

// CHECK: %[[LOADS:[a-z]*]] = baton.route(%{{.*}}, experts = 4, drops_strays = false) : (i64[n,2])
// CHECK: %[[ROUTED:.*]] = baton.dispatch(
// CHECK: %[[PRODUCT:.*]] = baton.expert_mm(%[[ROUTED]], %{{.*}}, %[[LOADS]])
// CHECK: %[[ACTIVE:.*]] = baton.aten tanh(%[[PRODUCT]])
// CHECK: baton.combine(%[[ACTIVE]], {{.*}} -> f32[n,2,5]
