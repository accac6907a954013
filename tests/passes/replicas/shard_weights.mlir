// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-differentiate --baton-plan="stages=1 microbatches=1 replicas=2" \
// RUN:   --baton-outline -o %t
// RUN: baton-opt %t --baton-shard-weights | FileCheck %s
// RUN: baton-opt %t --baton-shard-weights=values=false | FileCheck %s --check-prefix=GRADIENTS --implicit-check-not=gather

// CHECK: @first.weight trained {{.*}}unit = [[UNIT:[0-9]+]]
// CHECK-LABEL: @chunk0$forward
// CHECK: baton.shard gather [[UNIT]]
// CHECK: baton.read @first.weight
// CHECK: baton.shard release [[UNIT]]
// CHECK: into @first.weight
// CHECK: baton.shard scatter [[UNIT]]

// GRADIENTS: into @first.weight
// GRADIENTS: baton.shard scatter
