// RUN: baton-opt %s --baton-differentiate --baton-share-statistics | FileCheck %s

// Each direction takes the replica's own sums, adds up those of all, and goes on from them.
// CHECK: %[[OWN:.*]] = baton.batch_moments
// CHECK: %[[MOMENTS:.*]] = baton.collective all_reduce over replica %[[OWN]] : f64[3,4]
// CHECK: batch_norm_by{{.*}}%[[MOMENTS]]
// CHECK: batch_norm_sums
// CHECK: %[[SUMS:.*]] = baton.collective all_reduce over replica
// CHECK: batch_norm_gradient{{.*}}%[[SUMS]]
module attributes {baton.batch_size = 8 : i64} {
  baton.data "x" : f32[n,4]
  baton.weight @scale trained : f32[4]
  func.func @model$step() {
    %x = baton.input "x" : f32[n,4]
    %w = baton.read @scale : f32[4]
    %a = baton.aten mul.Tensor(%x, %w) : (f32[n,4], f32[4]) -> f32[n,4]
    %b:5 = baton.batch_norm(%a, momentum = 0.1, eps = 1.0e-5)
        : (f32[n,4]) -> f32[n,4], f32[4], f32[4], f32[0], f32[0]
    %loss = baton.aten sum(%b#0) : (f32[n,4]) -> f32[]
    baton.report "loss", %loss : f32[]
    return
  }
}
