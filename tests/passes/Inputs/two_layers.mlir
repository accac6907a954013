// Two linear layers with a tanh between them, and the sum of all outputs as the loss.
module attributes {baton.batch_size = 8 : i64} {
  baton.data "x" : f32[n,64]
  baton.weight @first.weight trained : f32[64,64]
  baton.weight @second.weight trained : f32[64,64]
  baton.weight @unused.weight trained : f32[64]
  func.func @model$step() {
    %x = baton.input "x" : f32[n,64]
    %w = baton.read @first.weight : f32[64,64] loc("first")
    %a = baton.aten mm(%x, %w) : (f32[n,64], f32[64,64]) -> f32[n,64] loc("first")
    %b = baton.aten tanh(%a) : (f32[n,64]) -> f32[n,64] loc("first")
    %v = baton.read @second.weight : f32[64,64] loc("second")
    %c = baton.aten mm(%b, %v) : (f32[n,64], f32[64,64]) -> f32[n,64] loc("second")
    %loss = baton.aten sum(%c) : (f32[n,64]) -> f32[] loc("")
    baton.report "loss", %loss : f32[] loc("")
    return
  }
}
