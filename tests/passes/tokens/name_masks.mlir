// RUN: baton-opt %s --baton-name-masks | FileCheck %s
// RUN: sed 's/^module attributes {/&baton.for_gpu, /' %s | baton-opt --baton-name-masks | FileCheck %s --check-prefix=GPU

// A window of 4 over the real keys, with two queries to each head of keys.
// CHECK-NOT: l0<64>,l0<64>
// CHECK: baton.banded_attention({{[^=]*}}, visible = %{{[0-9]+}}, queries = l0<64>, keys = l0<64>, behind = 3, ahead = 0, scale = 0.5)
// CHECK-SAME: (f32[n,4,l0<64>,8], f32[n,2,l0<64>,8], f32[n,2,l0<64>,8], bool[n,l0<64>])
// CHECK: baton.attention({{[^=]*}}, causal = true, scale = 0.5)

// GPU: baton.attention(%{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}}, mask = %{{[0-9]+}}, causal = false, scale = 0.5)
// GPU: baton.attention({{[^=]*}}, causal = true, scale = 0.5)
module attributes {baton.batch_size = 8 : i64} {
  baton.data "q" : f32[n,4,l0<64>,8]
  baton.data "k" : f32[n,2,1,l0<64>,8]
  baton.data "real" : bool[n,1,1,l0<64>]
  func.func @model$step() {
    %q = baton.input "q" : f32[n,4,l0<64>,8]
    %few = baton.input "k" : f32[n,2,1,l0<64>,8]
    %real = baton.input "real" : bool[n,1,1,l0<64>]
    %twice = baton.aten expand(%few, [n, 2, 2, l0<64>, 8]) : (f32[n,2,1,l0<64>,8]) -> f32[n,2,2,l0<64>,8]
    %k = baton.aten reshape(%twice, [n, 4, l0<64>, 8]) : (f32[n,2,2,l0<64>,8]) -> f32[n,4,l0<64>,8]
    %keys = baton.aten arange(l0<64>) : () -> i64[l0<64>]
    %queries = baton.aten reshape(%keys, [1, 1, l0<64>, 1]) : (i64[l0<64>]) -> i64[1,1,l0<64>,1]
    %past = baton.aten le.Tensor(%keys, %queries) : (i64[l0<64>], i64[1,1,l0<64>,1]) -> bool[1,1,l0<64>,l0<64>]
    %start = baton.aten sub.Tensor(%queries, 4) : (i64[1,1,l0<64>,1]) -> i64[1,1,l0<64>,1]
    %near = baton.aten gt.Tensor(%keys, %start) : (i64[l0<64>], i64[1,1,l0<64>,1]) -> bool[1,1,l0<64>,l0<64>]
    %band = baton.aten logical_and(%past, %near)
        : (bool[1,1,l0<64>,l0<64>], bool[1,1,l0<64>,l0<64>]) -> bool[1,1,l0<64>,l0<64>]
    %sees = baton.aten logical_and(%band, %real)
        : (bool[1,1,l0<64>,l0<64>], bool[n,1,1,l0<64>]) -> bool[n,1,l0<64>,l0<64>]
    %zero = baton.aten full([], 0.0, f32) : () -> f32[]
    %never = baton.aten full([], 0xFFF0000000000000 : f64, f32) : () -> f32[]
    %mask = baton.aten where.self(%sees, %zero, %never) : (bool[n,1,l0<64>,l0<64>], f32[], f32[]) -> f32[n,1,l0<64>,l0<64>]
    %a:2 = baton.attention(%q, %k, %k, mask = %mask, causal = false, scale = 0.5)
        : (f32[n,4,l0<64>,8], f32[n,4,l0<64>,8], f32[n,4,l0<64>,8], f32[n,1,l0<64>,l0<64>])
        -> f32[n,4,l0<64>,8], f32[n,4,l0<64>]
    %causal = baton.aten where.self(%past, %zero, %never) : (bool[1,1,l0<64>,l0<64>], f32[], f32[]) -> f32[1,1,l0<64>,l0<64>]
    %b:2 = baton.attention(%a#0, %q, %q, mask = %causal, causal = false, scale = 0.5)
        : (f32[n,4,l0<64>,8], f32[n,4,l0<64>,8], f32[n,4,l0<64>,8], f32[1,1,l0<64>,l0<64>])
        -> f32[n,4,l0<64>,8], f32[n,4,l0<64>]
    %loss = baton.aten sum(%b#0) : (f32[n,4,l0<64>,8]) -> f32[]
    baton.report "loss", %loss : f32[]
    return
  }
}
