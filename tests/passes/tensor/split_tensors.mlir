// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-split-tensors | FileCheck %s --check-prefix=PAIR
// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-split-tensors --baton-differentiate | FileCheck %s --check-prefix=BACKWARD
// RUN: baton-opt %s --split-input-file --baton-split-tensors | FileCheck %s

// Two layers are a region: the first is split by its outputs, and the second by its inputs.
// PAIR: baton.tensor_parallel = 2
// PAIR: @first.weight trained {split = array<i64: 1, 64>} : f32[64,32]
// PAIR: @second.weight trained {split = array<i64: 0, 64>} : f32[32,64]
// PAIR-NOT: baton.collective
// PAIR: tanh{{.*}} -> f32[n,32]
// PAIR-NOT: baton.collective
// PAIR: baton.collective all_reduce over tensor
// PAIR-NOT: baton.collective

// The data has no gradient, so nothing is sent backwards.
// BACKWARD: baton.report "loss"
// BACKWARD-NOT: baton.collective
// BACKWARD: into @first.weight{{.*}} f32[64,32]

// A fused weight is split by the segments that the graph cuts it into, and a bias is added once.
// CHECK: @fused trained {split = array<i64: 1, 8>} : f32[4,8]
// CHECK: @bias trained : f32[4]
// CHECK: baton.aten split.Tensor(%{{.*}}, 4, 1)
// CHECK: %[[SUM:.*]] = baton.collective all_reduce
// CHECK: add.Tensor(%[[SUM]]
module attributes {baton.batch_size = 8 : i64} {
  baton.data "x" : f32[n,4]
  baton.weight @fused trained : f32[4,16]
  baton.weight @down trained : f32[8,4]
  baton.weight @bias trained : f32[4]
  func.func @model$step() {
    %x = baton.input "x" : f32[n,4]
    %w = baton.read @fused : f32[4,16]
    %a = baton.aten mm(%x, %w) : (f32[n,4], f32[4,16]) -> f32[n,16]
    %gate, %value = baton.aten split.Tensor(%a, 8, 1) : (f32[n,16]) -> f32[n,8], f32[n,8]
    %b = baton.aten mul.Tensor(%gate, %value) : (f32[n,8], f32[n,8]) -> f32[n,8]
    %v = baton.read @down : f32[8,4]
    %bias = baton.read @bias : f32[4]
    %c = baton.aten addmm(%bias, %b, %v) : (f32[4], f32[n,8], f32[8,4]) -> f32[n,4]
    %loss = baton.aten sum(%c) : (f32[n,4]) -> f32[]
    baton.report "loss", %loss : f32[]
    return
  }
}

// -----

// An operator that mixes the split axis gets all of it, and the weight says why.
// CHECK: @only trained {baton.why = "{{.*}}cumsum{{.*}} needs all of its outputs"
// CHECK: %[[WHOLE:.*]] = baton.collective all_gather over tensor split [1, 8]
// CHECK: cumsum(%[[WHOLE]]
module attributes {baton.batch_size = 8 : i64} {
  baton.data "x" : f32[n,4]
  baton.weight @only trained : f32[4,8]
  func.func @model$step() {
    %x = baton.input "x" : f32[n,4]
    %w = baton.read @only : f32[4,8]
    %a = baton.aten mm(%x, %w) : (f32[n,4], f32[4,8]) -> f32[n,8]
    %b = baton.aten cumsum(%a, 1) : (f32[n,8]) -> f32[n,8]
    %loss = baton.aten sum(%b) : (f32[n,8]) -> f32[]
    baton.report "loss", %loss : f32[]
    return
  }
}

// -----

// A table is split by its entries.
// CHECK: @table trained {split = array<i64: 0, 10>} : f32[5,4]
// CHECK: baton.own_indices %{{.*}} among 10
// CHECK: baton.aten embedding
// CHECK: baton.collective all_reduce
module attributes {baton.batch_size = 8 : i64} {
  baton.data "x" : i64[n]
  baton.weight @table trained : f32[10,4]
  func.func @model$step() {
    %x = baton.input "x" : i64[n]
    %w = baton.read @table : f32[10,4]
    %a = baton.aten embedding(%w, %x) : (f32[10,4], i64[n]) -> f32[n,4]
    %loss = baton.aten sum(%a) : (f32[n,4]) -> f32[]
    baton.report "loss", %loss : f32[]
    return
  }
}
