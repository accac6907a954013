// RUN: baton-opt %s --baton-differentiate --baton-mark-recomputation --baton-outline | FileCheck %s
// RUN: baton-opt %s --baton-differentiate --baton-mark-recomputation=share=0 | not grep baton.recompute

// CHECK-LABEL: @chunk0$backward
// CHECK: baton.aten {{exp|sin}}({{.*}} {baton.recompute}
module attributes {baton.batch_size = 8 : i64} {
  baton.data "x" : f32[n,64]
  baton.weight @w trained : f32[64]
  func.func @model$step() {
    %x = baton.input "x" : f32[n,64]
    %w = baton.read @w : f32[64]
    %a = baton.aten mul.Tensor(%x, %w) : (f32[n,64], f32[64]) -> f32[n,64]
    %b = baton.aten sin(%a) : (f32[n,64]) -> f32[n,64]
    %c = baton.aten sin(%b) : (f32[n,64]) -> f32[n,64]
    %d = baton.aten sin(%c) : (f32[n,64]) -> f32[n,64]
    %e = baton.aten exp(%d) : (f32[n,64]) -> f32[n,64]
    %loss = baton.aten sum(%e) : (f32[n,64]) -> f32[]
    baton.report "loss", %loss : f32[]
    return
  }
}
