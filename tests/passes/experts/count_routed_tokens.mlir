// RUN: baton-opt %S/../Inputs/experts.mlir --baton-raise-experts --baton-count-routed-tokens | FileCheck %s

// CHECK: baton.dispatch{{.*}} -> f32[t0<2n>,6]
// CHECK: tanh{{.*}} -> f32[t0<2n>,5]
// CHECK: baton.combine{{.*}} -> f32[n,2,5]
