// RUN: baton-opt %s --baton-drop-tokens | baton-opt | FileCheck %s
// RUN: baton-opt %s --baton-drop-tokens --baton-fuse-head | FileCheck %s --check-prefix=FUSED
// RUN: baton-opt %s --baton-fuse-head=least=1000 | FileCheck %s --check-prefix=SMALL

// The running sum needs all tokens, and the head only those with a label.
// CHECK: cumsum{{.*}} -> f32[n,l0<9>,4]
// CHECK: baton.places : i64[t1<n*l0<9>>]
// CHECK: mm({{.*}} -> f32[t1<n*l0<9>>,20]
// CHECK: nll_loss_forward{{.*}} (f32[t1<n*l0<9>>,20], i64[t1<n*l0<9>>])
// CHECK: func.func @model$token_finder
// CHECK: ne.Scalar(%{{.*}}, -100)
// CHECK: baton.live 1, %{{.*}} : bool[n,l0<9>]

// FUSED-NOT: ,20]
// FUSED: baton.linear_cross_entropy{{.*}} (f32[t1<n*l0<9>>,4], f32[20,4], i64[t1<n*l0<9>>])
// FUSED-NOT: nll_loss

// SMALL-NOT: head_loss
module attributes {baton.batch_size = 8 : i64} {
  baton.data "x" {padding = 0.0 : f64} : i64[n,l0<9>]
  baton.data "y" {padding = -100.0 : f64} : i64[n,l0<9>]
  baton.weight @table trained : f32[20,4]
  func.func @model$step() {
    %x = baton.input "x" : i64[n,l0<9>]
    %y = baton.input "y" : i64[n,l0<9>]
    %table = baton.read @table : f32[20,4]
    %words = baton.aten embedding(%table, %x) : (f32[20,4], i64[n,l0<9>]) -> f32[n,l0<9>,4]
    %sums = baton.aten cumsum(%words, 1) : (f32[n,l0<9>,4]) -> f32[n,l0<9>,4]
    %flat = baton.aten reshape(%sums, [n*l0<9>, 4]) : (f32[n,l0<9>,4]) -> f32[n*l0<9>,4]
    %head = baton.aten t(%table) : (f32[20,4]) -> f32[4,20]
    %scores = baton.aten mm(%flat, %head) : (f32[n*l0<9>,4], f32[4,20]) -> f32[n*l0<9>,20]
    %logs = baton.aten _log_softmax(%scores, 1, false) : (f32[n*l0<9>,20]) -> f32[n*l0<9>,20]
    %labels = baton.aten reshape(%y, [n*l0<9>]) : (i64[n,l0<9>]) -> i64[n*l0<9>]
    %loss:2 = baton.aten nll_loss_forward(%logs, %labels, none, 2, -100)
        : (f32[n*l0<9>,20], i64[n*l0<9>]) -> f32[], f32[]
    baton.report "loss", %loss#0 : f32[]
    return
  }
}
