// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-differentiate | FileCheck %s
// RUN: baton-opt %S/../Inputs/two_layers.mlir --baton-freeze=patterns=first --baton-differentiate | FileCheck %s --check-prefix=FROZEN

// A weight that the loss does not reach is not trained.
// CHECK: @unused.weight frozen

// What only leads to a weight's gradient is in the weight phase, and the rest in the backward phase.
// CHECK: baton.report "loss"
// CHECK-DAG: baton.accumulate {{.*}} into @second.weight {{.*}}baton.phase = "weight"
// CHECK-DAG: baton.aten tanh_backward{{.*}}baton.phase = "backward"
// CHECK-DAG: baton.accumulate {{.*}} into @first.weight {{.*}}baton.phase = "weight"

// FROZEN: baton.report "loss"
// FROZEN-NOT: tanh_backward
// FROZEN: into @second.weight
// FROZEN-NOT: {{tanh_backward|into @first.weight}}
