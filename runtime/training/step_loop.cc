#include "runtime/training/step_loop.h"

namespace baton {

void train_steps(RankLoop& loop, Trainer& trainer, Loader& loader, std::int64_t step, StepHooks& hooks) {
  while (hooks.may_begin(++step)) {
    std::optional<Step> batch = loader.next();
    if (!batch) break;
    std::vector<Span>* spans = hooks.before(*batch);
    hooks.after(trainer.train(std::move(*batch), spans, [&] { return hooks.before_update(); }),
                loader.position());
  }
  if (!loop.device().is_cpu()) loop.stopwatch().settle();
  loop.transport().wait_all();
}

}  // namespace baton
