// RUN: baton-opt %s --baton-differentiate --baton-plan="stages=1 microbatches=1" --baton-outline --baton-distribute \
// RUN:   --baton-fuse-chains | baton-opt | FileCheck %s

// A chain ends at a multiply, and at a collective.
// CHECK: @chunk0$forward
// CHECK: baton.fusion over f32[n,256] -> f32[n,256], f32[n,256] {
// CHECK-NEXT: sigmoid
// CHECK-NEXT: mul.Tensor
// CHECK-NEXT: baton.yield
// CHECK: baton.fusion
// CHECK-NEXT: exp
// CHECK-NEXT: tanh
// CHECK-NEXT: baton.yield
// CHECK: baton.fusion
// CHECK-NOT: baton.yield
// CHECK: tanh_backward
module attributes {baton.batch_size = 64 : i64, baton.tensor_parallel = 2 : i64} {
  baton.data "x" : f32[n,256]
  baton.weight @weight trained : f32[256,256]
  func.func @model$step() {
    %x = baton.input "x" : f32[n,256]
    %w = baton.read @weight : f32[256,256]
    %a = baton.aten mm(%x, %w) : (f32[n,256], f32[256,256]) -> f32[n,256]
    %b = baton.aten sigmoid(%a) : (f32[n,256]) -> f32[n,256]
    %c = baton.aten mul.Tensor(%a, %b) : (f32[n,256], f32[n,256]) -> f32[n,256]
    %d = baton.collective all_reduce over tensor %c : f32[n,256] -> f32[n,256]
    %e = baton.aten exp(%d) : (f32[n,256]) -> f32[n,256]
    %f = baton.aten tanh(%e) : (f32[n,256]) -> f32[n,256]
    %loss = baton.aten sum(%f) : (f32[n,256]) -> f32[]
    baton.report "loss", %loss : f32[]
    return
  }
}
