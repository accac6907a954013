// RUN: baton-opt %s --baton-use-flash | FileCheck %s

// A band alone needs no layout. A mask that cannot be read stays with the other kernel.
// CHECK: baton.flash_attention{{.*}}, queries = 64, keys = 64, behind = 1073741824, ahead = 0, scale = 0.5, layout = -1, dropout = 0.0, draw = 0, is_split = false)
// CHECK: baton.attention
module attributes {baton.batch_size = 8 : i64, baton.for_gpu} {
  baton.data "x" : bf16[n,2,64,8]
  baton.data "bias" : bf16[n,1,64,64]
  func.func @model$step() -> !baton.tensor<bf16[n,2,64,8]> {
    %x = baton.input "x" : bf16[n,2,64,8]
    %bias = baton.input "bias" : bf16[n,1,64,64]
    %a:2 = baton.attention(%x, %x, %x, causal = true, scale = 0.5) : (bf16[n,2,64,8], bf16[n,2,64,8], bf16[n,2,64,8]) -> bf16[n,2,64,8], f32[n,2,64]
    %b:2 = baton.attention(%a#0, %x, %x, mask = %bias, causal = false, scale = 0.5) : (bf16[n,2,64,8], bf16[n,2,64,8], bf16[n,2,64,8], bf16[n,1,64,64]) -> bf16[n,2,64,8], f32[n,2,64]
    return %b#0 : !baton.tensor<bf16[n,2,64,8]>
  }
}
