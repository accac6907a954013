// RUN: baton-opt %S/../Inputs/experts.mlir --baton-raise-experts --baton-count-routed-tokens --baton-differentiate -o %t
// RUN: baton-opt %t --baton-shard-experts | FileCheck %s
// RUN: not baton-opt %t --baton-shard-experts=degree=3 2>&1 | FileCheck %s --check-prefix=THREE

// CHECK: baton.expert_parallel = 2
// CHECK: @experts trained {expert_parallel = 2 : i32} : f32[2,6,5]
// CHECK: baton.route(%{{.*}}, experts = 4, drops_strays = false) {{.*}}, i64[2,4], i64[2]
// CHECK: baton.expert_outer{{.*}} -> f32[2,6,5]

// THREE: does not divide the layers' 4 experts
// THREE: pass one of 1, 2, 4
