// RUN: baton-opt %s --baton-generalize-batch-size | FileCheck %s

// Only the 8 that counts the samples becomes n.
// CHECK: baton.input "x" : f32[n,8,2]
// CHECK: baton.aten reshape(%{{.*}}, [8n, 2]) : (f32[n,8,2]) -> f32[8n,2]
// CHECK: baton.aten sum(%{{.*}}) : (f32[8n,2]) -> f32[]
module attributes {baton.batch_size = 8 : i64, baton.fixed_batch} {
  func.func @model$step() {
    %x = baton.input "x" : f32[8,8,2]
    %a = baton.aten reshape(%x, [64, 2]) : (f32[8,8,2]) -> f32[64,2]
    %loss = baton.aten sum(%a) : (f32[64,2]) -> f32[]
    baton.report "loss", %loss : f32[]
    return
  }
}
