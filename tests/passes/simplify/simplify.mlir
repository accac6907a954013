// RUN: baton-opt %s --baton-simplify | FileCheck %s

// CHECK: %[[X:.*]] = baton.input
// CHECK-NEXT: %[[TANH:.*]] = baton.aten tanh(%[[X]])
// CHECK-NEXT: %[[SUM:.*]] = baton.aten add.Tensor(%[[TANH]], %[[TANH]])
// CHECK-NEXT: %[[FOLDED:.*]] = baton.constant dense<[-1.0{{.*}}, -2.0{{.*}}]>
// CHECK-NEXT: baton.aten mul.Tensor(%[[SUM]], %[[FOLDED]])
// CHECK-NEXT: return
func.func @model$step() -> !baton.tensor<f32[n,2]> {
  %x = baton.input "x" : f32[n,2]
  %dead = baton.aten exp(%x) : (f32[n,2]) -> f32[n,2]
  %turned = baton.aten t(%x) : (f32[n,2]) -> f32[2,n]
  %back = baton.aten t(%turned) : (f32[2,n]) -> f32[n,2]
  %a = baton.aten tanh(%back) : (f32[n,2]) -> f32[n,2]
  %same = baton.aten mul.Tensor(%x, 1) : (f32[n,2]) -> f32[n,2]
  %b = baton.aten tanh(%same) : (f32[n,2]) -> f32[n,2]
  %sum = baton.aten add.Tensor(%a, %b) : (f32[n,2], f32[n,2]) -> f32[n,2]
  %c = baton.constant dense<[1.0, 2.0]> : tensor<2xf32> -> f32[2]
  %d = baton.aten neg(%c) : (f32[2]) -> f32[2]
  %y = baton.aten mul.Tensor(%sum, %d) : (f32[n,2], f32[2]) -> f32[n,2]
  return %y : !baton.tensor<f32[n,2]>
}
