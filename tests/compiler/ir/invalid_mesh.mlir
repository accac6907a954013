// RUN: baton-opt %s --split-input-file --verify-diagnostics

module attributes {baton.tensor_parallel = 2 : i64} {
  func.func @f() {
    %x = baton.input "x" : f32[n,4]
    // expected-error @+1 {{has the unknown kind shuffle}}
    %y = baton.collective shuffle over tensor %x : f32[n,4] -> f32[n,4]
    return
  }
}

// -----

module attributes {baton.tensor_parallel = 2 : i64} {
  func.func @f() {
    %x = baton.input "x" : f32[n,4]
    // expected-error @+1 {{cannot enter over replica}}
    %y = baton.collective enter over replica %x : f32[n,4] -> f32[n,4]
    return
  }
}

// -----

module attributes {baton.tensor_parallel = 2 : i64} {
  func.func @f() {
    %x = baton.input "x" : f32[n,4]
    // expected-error @+1 {{takes no split}}
    %y = baton.collective all_reduce over tensor split [1, 4] %x : f32[n,4] -> f32[n,4]
    return
  }
}

// -----

module attributes {baton.tensor_parallel = 2 : i64} {
  func.func @f() {
    %x = baton.input "x" : f32[n,4]
    // expected-error @+1 {{needs a split of one of its axes}}
    %y = baton.collective part over tensor split [2, 4] %x : f32[n,4] -> f32[n,2]
    return
  }
}

// -----

module attributes {baton.tensor_parallel = 2 : i64} {
  func.func @f() {
    %x = baton.input "x" : f32[n,4]
    // expected-error @+1 {{has segments that do not fill axis 1}}
    %y = baton.collective part over tensor split [1, 2, 4] %x : f32[n,4] -> f32[n,2]
    return
  }
}

// -----

module attributes {baton.tensor_parallel = 2 : i64} {
  func.func @f() {
    %x = baton.input "x" : f32[n,4]
    // expected-error @+1 {{gives f32[n,8], not f32[n,4]}}
    %y = baton.collective all_gather over tensor split [1, 8] %x : f32[n,4] -> f32[n,4]
    return
  }
}

// -----

module attributes {baton.tensor_parallel = 2 : i64} {
  func.func @f() {
    %x = baton.input "x" : f32[n,4]
    // expected-error @+1 {{needs integers}}
    %y = baton.own_indices %x among 8 : f32[n,4] -> i64[n,4]
    return
  }
}

// -----

func.func @f() {
  %x = baton.input "x" : f32[n,4]
  // expected-error @+1 {{needs a module with baton.tensor_parallel}}
  %y = baton.collective all_reduce over tensor %x : f32[n,4] -> f32[n,4]
  return
}

// -----

module attributes {baton.tensor_parallel = 2 : i64} {
  // expected-error @+1 {{has segments that do not fill axis 0}}
  baton.weight @w trained {split = array<i64: 0, 6>} : f32[4,4]
}

// -----

func.func @f() {
  // expected-error @+1 {{has the unknown move drop}}
  baton.shard drop 0
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{gathers a unit that is not released}}
  baton.shard gather 0
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{releases a unit that was not gathered}}
  baton.shard release 0
  return
}
