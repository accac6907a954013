// RUN: baton-opt %s --baton-differentiate --baton-plan="stages=1 microbatches=1" --baton-outline --baton-distribute \
// RUN:   --baton-fuse-chains | FileCheck %s

// A rotation and its dropout are one kernel in each direction.
// CHECK: @chunk0$forward
// CHECK: baton.fusion
// CHECK-NEXT: neg
// CHECK-NEXT: cat
// CHECK-NEXT: dropout
// CHECK-NEXT: mul.Tensor
// CHECK-NEXT: baton.yield
// CHECK: @chunk0$backward
// CHECK: baton.fusion
// CHECK-NOT: baton.yield
// CHECK: dropout
// CHECK-NOT: baton.yield
// CHECK: slice_backward
// CHECK-NOT: baton.yield
// CHECK: add.Tensor
// CHECK-NEXT: baton.yield
module attributes {baton.batch_size = 4 : i64, baton.for_gpu} {
  baton.data "x" : f16[n,16]
  baton.weight @weight trained : f16[16,16]
  func.func @model$step() {
    %x = baton.input "x" : f16[n,16]
    %w = baton.read @weight : f16[16,16]
    %a = baton.aten mm(%x, %w) : (f16[n,16], f16[16,16]) -> f16[n,16]
    %low = baton.aten slice.Tensor(%a, 1, 0, 8) : (f16[n,16]) -> f16[n,8]
    %high = baton.aten slice.Tensor(%a, 1, 8, 16) : (f16[n,16]) -> f16[n,8]
    %minus = baton.aten neg(%high) : (f16[n,8]) -> f16[n,8]
    %b = baton.aten cat([%minus, %low], 1) : (f16[n,8], f16[n,8]) -> f16[n,16]
    %mask = baton.random dropout 0 samples <0, 1, 1> {p = 0.5} -> f16[n,16]
    %c = baton.aten mul.Tensor(%b, %mask) : (f16[n,16], f16[n,16]) -> f16[n,16]
    %loss = baton.aten sum(%c) : (f16[n,16]) -> f16[]
    baton.report "loss", %loss : f16[]
    return
  }
}
