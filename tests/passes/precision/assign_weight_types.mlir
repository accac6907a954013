// RUN: baton-opt %s --baton-assign-weight-types | FileCheck %s
// RUN: baton-opt %s --baton-assign-weight-types=masters=false | FileCheck %s --check-prefix=NARROW

// CHECK: @cast trained {computed = "bf16"} : f32[4,4]
// CHECK: @both trained : f32[4,4]
// CHECK: @half trained {master = "f32"} : bf16[4,4]
// CHECK: @base frozen : bf16[4,4]
// CHECK: @table buffer : f32[4,4]

// CHECK: %[[CAST:.*]] = baton.read @cast : bf16[4,4]
// CHECK: baton.aten t(%[[CAST]]) : (bf16[4,4]) -> bf16[4,4]
// CHECK: baton.read @both : f32[4,4]
// CHECK: baton.read @both : bf16[4,4]
// CHECK: %[[TABLE:.*]] = baton.read @table : f32[4,4]
// CHECK: baton.aten _to_copy(%[[TABLE]], bf16)

// NARROW-NOT: master
module {
  baton.weight @cast trained : f32[4,4]
  baton.weight @both trained : f32[4,4]
  baton.weight @half trained : bf16[4,4]
  baton.weight @base frozen : bf16[4,4]
  baton.weight @table buffer : f32[4,4]
  func.func @model$step() -> (!baton.tensor<bf16[4,4]>, !baton.tensor<f32[4,4]>, !baton.tensor<bf16[4,4]>, !baton.tensor<bf16[4,4]>) {
    %0 = baton.read @cast : f32[4,4]
    %1 = baton.aten t(%0) : (f32[4,4]) -> f32[4,4]
    %2 = baton.aten _to_copy(%1, bf16) : (f32[4,4]) -> bf16[4,4]
    %3 = baton.read @both : f32[4,4]
    %4 = baton.aten _to_copy(%3, bf16) : (f32[4,4]) -> bf16[4,4]
    %5 = baton.read @table : f32[4,4]
    %6 = baton.aten _to_copy(%5, bf16) : (f32[4,4]) -> bf16[4,4]
    return %2, %3, %4, %6 : !baton.tensor<bf16[4,4]>, !baton.tensor<f32[4,4]>, !baton.tensor<bf16[4,4]>, !baton.tensor<bf16[4,4]>
  }
}
