// RUN: baton-opt %s --baton-simplify | FileCheck %s

// A sum of which each rank needs only its part is a reduce-scatter.
// CHECK: %[[X:.*]] = baton.input
// CHECK-NEXT: %[[OWN:.*]] = baton.collective reduce_scatter over tensor split [1, 4] %[[X]]
// CHECK-NEXT: return %[[OWN]]
module attributes {baton.tensor_parallel = 2 : i64} {
  func.func @model$step() -> !baton.tensor<f32[n,2]> {
    %x = baton.input "x" : f32[n,4]
    %sum = baton.collective all_reduce over tensor %x : f32[n,4] -> f32[n,4]
    %own = baton.collective part over tensor split [1, 4] %sum : f32[n,4] -> f32[n,2]
    return %own : !baton.tensor<f32[n,2]>
  }
}
