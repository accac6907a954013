// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-differentiate --baton-plan="stages=2 microbatches=2 schedule=gpipe" | FileCheck %s
// RUN: not baton-opt %S/../Inputs/two_layers.mlir --baton-differentiate --baton-plan="stages=2 memory=100" 2>&1 | FileCheck %s --check-prefix=TIGHT

// CHECK: baton.cut
// CHECK: baton.schedule "gpipe" stages [0, 1] microbatches 2
// CHECK: forward chunk 0 microbatch 0
// CHECK: forward chunk 1 microbatch 1
// CHECK: backward chunk 1

// TIGHT: no plan fits --memory
