// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-differentiate --baton-split-at=paths=second \
// RUN:   --baton-plan="microbatches=1 schedule=1f1b replicas=2,1" --baton-outline --baton-distribute=replicas=2,1 \
// RUN:   | FileCheck %s

// Each replica of the first stage takes one micro-batch, and the second stage takes both.
// CHECK-LABEL: baton.rank 0 replica 0
// CHECK: baton.call @chunk0$forward[0]
// CHECK: baton.send slot 0[0] to 1
// CHECK: baton.recv slot 1[0] from 1
// CHECK: baton.all_reduce [@first.weight] among [0, 2]
// CHECK: baton.update
// CHECK-LABEL: baton.rank 1 replica 0
// CHECK-DAG: baton.recv slot 0[0] from 0
// CHECK-DAG: baton.recv slot 0[1] from 2
// CHECK-NOT: baton.all_reduce
// CHECK: baton.update
// CHECK-LABEL: baton.rank 0 replica 1
// CHECK: baton.send slot 0[1] to 1
