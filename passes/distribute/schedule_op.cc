#include "passes/distribute/schedule_op.h"

#include "compiler/ir/structure.h"
#include "runtime/base/error/user_error.h"

namespace baton {

void add_schedule(mlir::ModuleOp module, const Plan& plan) {
  auto builder = mlir::OpBuilder::atBlockEnd(module.getBody());
  auto schedule =
      builder.create<ir::ScheduleOp>(module.getLoc(), plan.schedule_name, plan.schedule.stage_of_chunk,
                                     plan.microbatches, llvm::APFloat(plan.step_seconds));
  builder.createBlock(&schedule.getTasks());
  for (const Task& task : plan.schedule.tasks) {
    builder.create<ir::TaskOp>(module.getLoc(), ir::name_of(task.phase), task.chunk, task.microbatch,
                               llvm::APFloat(task.start), llvm::APFloat(task.end));
  }
}

ir::ScheduleOp schedule_of(mlir::ModuleOp module) {
  const auto schedules = module.getOps<ir::ScheduleOp>();
  if (schedules.empty()) throw UserError("the module has no baton.schedule", "run the plan phase first");
  return *schedules.begin();
}

}  // namespace baton
