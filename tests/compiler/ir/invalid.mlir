// RUN: baton-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  %x = baton.input "x" : f32[n,4]
  // expected-error @+1 {{calls the unknown operator frobnicate}}
  %y = baton.aten frobnicate(%x) : (f32[n,4]) -> f32[n,4]
  return
}

// -----

func.func @f() {
  %x = baton.input "x" : f32[n,4]
  // expected-error @+1 {{which changes its operands}}
  %y = baton.aten relu_(%x) : (f32[n,4]) -> f32[n,4]
  return
}

// -----

func.func @f() {
  %x = baton.input "x" : f32[n,4]
  // expected-error @+1 {{arguments for aten::relu}}
  %y = baton.aten relu(%x, 1) : (f32[n,4]) -> f32[n,4]
  return
}

// -----

func.func @f() {
  %x = baton.input "x" : f32[n,4]
  // expected-error @+1 {{needs a int for 'dim'}}
  %y = baton.aten cumsum(%x, "rows") : (f32[n,4]) -> f32[n,4]
  return
}

// -----

func.func @f() {
  %x = baton.input "x" : f32[n,4]
  // expected-error @+1 {{has 2 results for aten::relu}}
  %y:2 = baton.aten relu(%x) : (f32[n,4]) -> f32[n,4], f32[n,4]
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{which is no weight}}
  %y = baton.read @missing : f32[4]
  return
}

// -----

baton.weight @w frozen : f32[4]
func.func @f() {
  // expected-error @+1 {{uses f32[5] for a weight of type f32[4]}}
  %y = baton.read @w : f32[5]
  return
}

// -----

baton.weight @w frozen : f32[4]
func.func @f() {
  %y = baton.read @w : f32[4]
  // expected-error @+1 {{needs a trained weight}}
  baton.accumulate %y into @w : f32[4]
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{has the unknown distribution}}
  %y = baton.random cauchy 0 -> f32[4]
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{unknown element type 'f13'}}
  %y = baton.input "x" : f13[n]
  return
}

// -----

// expected-error @+1 {{has the unknown role}}
baton.weight @w favourite : f32[4]

// -----

baton.rank 0 replica 0 {
  // expected-error @+1 {{which is no function}}
  baton.call @missing
}
