// RUN: baton-opt %s --baton-decompose-norms | FileCheck %s --check-prefix=NORM
// RUN: baton-opt %s --baton-decompose-norms --baton-differentiate --baton-mark-rematerialized | FileCheck %s --check-prefix=KEPT

// NORM-NOT: native_layer_norm
// NORM: mean.dim
// NORM: rsqrt

// The half input and two numbers for each row are kept, in place of two float32 tensors and a half one.
// KEPT: aten mm(
// KEPT-NOT: baton.rematerialized
// KEPT-NEXT: baton.read
// KEPT-NEXT: _to_copy{{.*}}baton.rematerialized
// KEPT-NEXT: mean.dim
// KEPT-NEXT: sub.Tensor{{.*}}baton.rematerialized
module attributes {baton.batch_size = 4 : i64, baton.for_gpu} {
  baton.data "x" : bf16[n,16]
  baton.weight @weight trained : bf16[16,16]
  baton.weight @scale trained : bf16[16]
  func.func @model$step() {
    %x = baton.input "x" : bf16[n,16]
    %w = baton.read @weight : bf16[16,16]
    %a = baton.aten mm(%x, %w) : (bf16[n,16], bf16[16,16]) -> bf16[n,16]
    %s = baton.read @scale : bf16[16]
    %b:3 = baton.aten native_layer_norm(%a, [16], %s, none, 1.0e-5) : (bf16[n,16], bf16[16]) -> bf16[n,16], f32[n,1], f32[n,1]
    %loss = baton.aten sum(%b#0) : (bf16[n,16]) -> bf16[]
    baton.report "loss", %loss : bf16[]
    return
  }
}
