// RUN: baton-opt %s --baton-mark-chains | FileCheck %s

// A matmul ends a chain, and one cheap operation is not worth a kernel.
// CHECK: sigmoid{{.*}} {baton.chain = 0 : i64}
// CHECK-NEXT: mul.Tensor{{.*}} {baton.chain = 0 : i64}
// CHECK-NOT: baton.chain
module attributes {baton.batch_size = 64 : i64} {
  baton.data "x" : f32[n,256]
  baton.weight @weight trained : f32[256,256]
  func.func @model$step() {
    %x = baton.input "x" : f32[n,256]
    %w = baton.read @weight : f32[256,256]
    %a = baton.aten sigmoid(%x) : (f32[n,256]) -> f32[n,256]
    %b = baton.aten mul.Tensor(%a, %x) : (f32[n,256], f32[n,256]) -> f32[n,256]
    %c = baton.aten mm(%b, %w) : (f32[n,256], f32[256,256]) -> f32[n,256]
    %d = baton.aten neg(%c) : (f32[n,256]) -> f32[n,256]
    %loss = baton.aten sum(%d) : (f32[n,256]) -> f32[]
    baton.report "loss", %loss : f32[]
    return
  }
}
