// RUN: baton-opt %s --split-input-file --verify-diagnostics | baton-opt --split-input-file | FileCheck %s

// CHECK: baton.batch_norm(%arg0, bias = %arg1, momentum = 0.1, eps = 0.001) : (f32[n,4], f32[4])
func.func @absent_operands(%x: !baton.tensor<f32[n,4]>, %b: !baton.tensor<f32[4]>) {
  %y:5 = baton.batch_norm(%x, bias = %b, momentum = 0.1, eps = 0.001)
      : (f32[n,4], f32[4]) -> f32[n,4], f32[4], f32[4], f32[0], f32[0]
  return
}

// -----

func.func @no_heads(%x: !baton.tensor<f32[n,8,4]>) {
  // expected-error @+1 {{operand #0 must be tensor of rank 4}}
  %y:2 = baton.attention(%x, %x, %x, causal = true, scale = 0.5) : (f32[n,8,4], f32[n,8,4], f32[n,8,4]) -> f32[n,8,4], f32[n,8]
  return
}

// -----

func.func @no_count(%x: !baton.tensor<i64[n,2]>) {
  // expected-error @+1 {{requires attribute 'experts'}}
  %y:4 = baton.route(%x, drops_strays = false) : (i64[n,2]) -> i64[n,2], i64[2], i64[2,4], i64[4]
  return
}

// -----

func.func @unknown_argument(%x: !baton.tensor<f32[n,4]>) {
  // expected-error @+1 {{expected the arguments of baton::batch_moments(Tensor input)}}
  %y = baton.batch_moments(%x, axis = 1) : (f32[n,4]) -> f64[3,4]
  return
}

// -----

func.func @other_width(%x: !baton.tensor<f32[n,4]>, %w: !baton.tensor<f32[9,5]>, %t: !baton.tensor<i64[n]>) {
  // expected-error @+1 {{needs a weight as wide as its input}}
  %y:4 = baton.linear_cross_entropy(%x, %w, target = %t, ignore_index = -100) : (f32[n,4], f32[9,5], i64[n]) -> f32[n], f32[n,4], f32[n], i64[n]
  return
}

// -----

func.func @too_few_labels(%x: !baton.tensor<f32[n,4]>, %w: !baton.tensor<f32[9,4]>, %t: !baton.tensor<i64[1]>) {
  // expected-error @+1 {{needs a label for each token}}
  %y:4 = baton.linear_cross_entropy(%x, %w, target = %t, ignore_index = -100) : (f32[n,4], f32[9,4], i64[1]) -> f32[n], f32[n,4], f32[n], i64[n]
  return
}

// -----

func.func @as_a_string(%x: !baton.tensor<f32[n,4]>) {
  // expected-error @+1 {{which has an operation of its own}}
  %y = baton.aten "baton::batch_moments"(%x) : (f32[n,4]) -> f64[3,4]
  return
}

// -----

func.func @other_result(%x: !baton.tensor<f32[n,4]>) {
  // expected-error @+1 {{must yield its results}}
  %y = baton.fusion over f32[n,4] -> f32[n] {
    baton.yield %x : f32[n,4]
  }
  return
}
