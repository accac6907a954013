// RUN: baton-opt %s --baton-fuse-accumulations | FileCheck %s

module {
  baton.weight @flat trained : f32[12]
  baton.weight @matrix trained : f32[3,4]
  func.func @model$step(%a: !baton.tensor<f32[4,n]>, %b: !baton.tensor<f32[n,3]>) {
    // A transpose moves to the factors, and a reshape goes.
    // CHECK: %[[LEFT:.*]] = baton.aten t(%arg1)
    // CHECK: %[[RIGHT:.*]] = baton.aten t(%arg0)
    // CHECK: %[[PRODUCT:.*]] = baton.aten mm(%[[LEFT]], %[[RIGHT]])
    // CHECK-NEXT: baton.accumulate %[[PRODUCT]] into @flat {fused} : f32[3,4]
    %0 = baton.aten mm(%a, %b) : (f32[4,n], f32[n,3]) -> f32[4,3]
    %1 = baton.aten t(%0) : (f32[4,3]) -> f32[3,4]
    %2 = baton.aten reshape(%1, [12]) : (f32[3,4]) -> f32[12]
    baton.accumulate %2 into @flat : f32[12]

    // A product with two uses must be written.
    // CHECK-NOT: fused
    %3 = baton.aten mm(%a, %b) : (f32[4,n], f32[n,3]) -> f32[4,3]
    %4 = baton.aten t(%3) : (f32[4,3]) -> f32[3,4]
    %5 = baton.aten reshape(%3, [12]) : (f32[4,3]) -> f32[12]
    baton.accumulate %4 into @matrix : f32[3,4]
    baton.accumulate %5 into @flat : f32[12]
    return
  }
}
