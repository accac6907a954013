// RUN: baton-opt %s --baton-differentiate --baton-plan="stages=1 microbatches=1" --baton-outline --baton-distribute \
// RUN:   --baton-fuse -o /dev/null 2>&1 | FileCheck %s

// A rotation and its dropout are one kernel in each direction.
// CHECK: chunk0$forward fuses aten::neg, aten::cat, dropout, aten::mul.Tensor{{$}}
// CHECK: chunk0$backward fuses {{.*}}dropout, aten::mul.Tensor, {{.*}}aten::slice_backward, aten::add.Tensor{{$}}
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
    %mask = baton.random dropout 0 rows <0, 1, 1> {p = 0.5} -> f16[n,16]
    %c = baton.aten mul.Tensor(%b, %mask) : (f16[n,16], f16[n,16]) -> f16[n,16]
    %loss = baton.aten sum(%c) : (f16[n,16]) -> f16[]
    baton.report "loss", %loss : f16[]
    return
  }
}
