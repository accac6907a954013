#include "runtime/app/training/step_loop.h"

namespace baton {

void train_steps(RankLoop& loop, Trainer& trainer, Loader& loader, std::int64_t step, StepHooks& hooks) {
  bool owes_report = false;
  const auto report = [&] {
    if (std::exchange(owes_report, false)) hooks.after(trainer.report());
  };
  try {
    while (hooks.may_begin(++step)) {
      std::optional<Step> batch = loader.next();
      if (!batch) break;
      std::vector<Span>* spans = hooks.before(*batch);
      trainer.compute_gradients(std::move(*batch), spans);
      report();
      trainer.update([&] { return hooks.before_update(); });
      owes_report = true;
      if (hooks.after_update(step, loader.position()) || !trainer.may_report_late()) report();
    }
  } catch (const PeerLost&) {
    throw;
  } catch (const std::exception&) {
    // Only that tells whether the step before the failure is a good one.
    report();
    throw;
  }
  report();
  if (!loop.device().is_cpu()) loop.stopwatch().settle();
  loop.transport().wait_all();
}

}  // namespace baton
