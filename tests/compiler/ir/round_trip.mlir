// RUN: baton-opt %s | baton-opt | FileCheck %s

// CHECK: baton.data "x" : f32[n,4]
baton.data "x" : f32[n,4]
// CHECK: baton.weight @w trained {aliases = ["tied"]} : f32[4,4]
baton.weight @w trained {aliases = ["tied"]} : f32[4,4]

func.func @model$step() {
  %x = baton.input "x" : f32[n,4]
  // Trailing defaults are dropped, and sizes may be linear in the batch size.
  // CHECK: baton.aten add.Tensor(%0, 0.5) :
  %a = baton.aten add.Tensor(%x, 0.5, 1) : (f32[n,4]) -> f32[n,4]
  // CHECK: baton.aten reshape(%1, [4n]) : (f32[n,4]) -> f32[4n]
  %b = baton.aten reshape(%a, [4n]) : (f32[n,4]) -> f32[4n]
  // CHECK: baton.aten slice.Tensor(%2, 0, 0, 4n-1) : (f32[4n]) -> f32[4n-1]
  %c = baton.aten slice.Tensor(%b, 0, 0, 4n-1) : (f32[4n]) -> f32[4n-1]
  // CHECK: baton.aten gelu(%3, "tanh")
  %d = baton.aten gelu(%c, "tanh") : (f32[4n-1]) -> f32[4n-1]
  return
}

module attributes {baton.tensor_parallel = 2 : i64} {
  func.func @gather() {
    %x = baton.input "x" : f32[n,6]
    // CHECK: baton.collective all_gather over tensor split [1, 4, 8] %0 : f32[n,6] -> f32[n,12]
    %y = baton.collective all_gather over tensor split [1, 4, 8] %x : f32[n,6] -> f32[n,12]
    return
  }
}
