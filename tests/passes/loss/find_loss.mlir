// RUN: baton-opt %s --baton-find-loss | FileCheck %s
// RUN: baton-opt %s --baton-find-loss=output=part | FileCheck %s --check-prefix=CHOSEN
// RUN: not baton-opt %s --baton-find-loss=output=scores 2>&1 | FileCheck %s --check-prefix=TENSOR

// CHECK: baton.loss = "output total of 3: the other scalars are parts of it"
// CHECK: baton.predict "scores"
// CHECK: %[[PART:.*]] = baton.aten sum
// CHECK: %[[TOTAL:.*]] = baton.aten mul.Tensor(%[[PART]], 2.0)
// CHECK: baton.report "loss", %[[TOTAL]]
// CHECK: baton.report "part", %[[PART]]

// CHOSEN: %[[PART:.*]] = baton.aten sum
// CHOSEN: baton.report "loss", %[[PART]]

// TENSOR: the output 'scores' cannot be the loss
baton.weight @w trained : f32[4]
func.func @model$step() -> (!baton.tensor<f32[n,4]> {baton.name = "scores"}, !baton.tensor<f32[]> {baton.name = "part"},
                            !baton.tensor<f32[]> {baton.name = "total"}) {
  %x = baton.input "x" : f32[n,4]
  %w = baton.read @w : f32[4]
  %scores = baton.aten mul.Tensor(%x, %w) : (f32[n,4], f32[4]) -> f32[n,4]
  %part = baton.aten sum(%scores) : (f32[n,4]) -> f32[]
  %total = baton.aten mul.Tensor(%part, 2.0) : (f32[]) -> f32[]
  return %scores, %part, %total : !baton.tensor<f32[n,4]>, !baton.tensor<f32[]>, !baton.tensor<f32[]>
}
