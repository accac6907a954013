#include "passes/schedule/named.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <stdexcept>

namespace baton {
namespace {

/// Writes down one stage's turns. A pattern may run past the last micro-batch: leaving those turns out
/// of an order that works gives one that works, which is how every schedule takes any count.
/// `local` is a chunk's number among the stage's own.
class StageScript {
 public:
  StageScript(const std::vector<int>& stage_of_chunk, int stage, int microbatches)
      : microbatches_(microbatches) {
    for (int chunk = 0; chunk < std::ssize(stage_of_chunk); ++chunk) {
      if (stage_of_chunk[chunk] == stage) chunks_.push_back(chunk);
    }
    forwards_.resize(chunks_.size());
    backwards_.resize(chunks_.size());
  }

  void forward(int local) { add({chunks_[local], Phase::forward, forwards_[local]++}); }

  /// B, with its W put off.
  void backward(int local) {
    add({chunks_[local], Phase::backward, backwards_[local]});
    put_off_.push_back({chunks_[local], Phase::weight, backwards_[local]++});
  }

  /// The oldest W that is put off.
  void weight() {
    add(put_off_.front());
    put_off_.pop_front();
  }

  void whole_backward(int local) {
    backward(local);
    add(put_off_.back());
    put_off_.pop_back();
  }

  Order finish() {
    while (!put_off_.empty()) weight();
    return std::move(turns_);
  }

 private:
  void add(const Turn& turn) {
    if (turn.microbatch < microbatches_) turns_.push_back(turn);
  }

  int microbatches_;
  std::vector<int> chunks_;
  std::vector<int> forwards_;
  std::vector<int> backwards_;
  std::deque<Turn> put_off_;
  Order turns_;
};

Order merge(const std::vector<Order>& turns_of_stage, int chunks, int microbatches) {
  // A micro-batch walks forwards through the chunks and back; this counts its moves.
  std::vector<int> moves(microbatches);
  std::vector<std::size_t> next(turns_of_stage.size());
  const std::size_t total = std::size_t{3} * chunks * microbatches;
  Order order;
  order.reserve(total);
  while (order.size() < total) {
    const std::size_t before = order.size();
    for (std::size_t stage = 0; stage < next.size(); ++stage) {
      for (; next[stage] < turns_of_stage[stage].size(); ++next[stage]) {
        const Turn& turn = turns_of_stage[stage][next[stage]];
        if (turn.phase != Phase::weight) {
          const int move = turn.phase == Phase::forward ? turn.chunk : (2 * chunks) - 1 - turn.chunk;
          if (moves[turn.microbatch] != move) break;
          ++moves[turn.microbatch];
        }
        order.push_back(turn);
      }
    }
    if (order.size() == before) throw std::logic_error("a schedule's stages wait for each other");
  }
  return order;
}

template <typename Pattern>
Order scripted(ChunkPlacement placement, int stages, int chunks_per_stage, int microbatches,
               const Pattern& pattern) {
  const std::vector<int> stage_of_chunk = place_chunks(placement, stages, chunks_per_stage);
  std::vector<Order> turns_of_stage;
  for (int stage = 0; stage < stages; ++stage) {
    StageScript script(stage_of_chunk, stage, microbatches);
    pattern(script, stage);
    turns_of_stage.push_back(script.finish());
  }
  return merge(turns_of_stage, stages * chunks_per_stage, microbatches);
}

/// F and B in turn. Each later stage adds `WarmUp` forwards before them, and each earlier stage puts W off
/// by `Delay` micro-batches.
template <int WarmUp, int Delay>
Order alternating(int stages, int microbatches, int sequence_chunks) {
  return scripted(ChunkPlacement::round_robin, stages, 1, microbatches, [&](StageScript& script, int stage) {
    for (int i = 0; i < (WarmUp * (stages - 1 - stage)) + sequence_chunks - 1; ++i) script.forward(0);
    for (int i = 0; i < microbatches; ++i) {
      script.forward(0);
      script.backward(0);
      if (i >= Delay * stage) script.weight();
    }
  });
}

template <int WarmUp, int Delay>
NamedSchedule alternating_schedule(const char* name) {
  return {.name = name,
          .order = [](int stages, int /*chunks_per_stage*/,
                      int microbatches) { return alternating<WarmUp, Delay>(stages, microbatches, 1); },
          .order_of_runs = alternating<WarmUp, Delay>};
}

Order gpipe(int stages, int /*chunks_per_stage*/, int microbatches) {
  return scripted(ChunkPlacement::round_robin, stages, 1, microbatches,
                  [&](StageScript& script, int /*stage*/) {
                    for (int i = 0; i < microbatches; ++i) script.forward(0);
                    for (int i = 0; i < microbatches; ++i) script.whole_backward(0);
                  });
}

Order interleaved(int stages, int chunks_per_stage, int microbatches) {
  // Micro-batches go round in groups. A group smaller than the stages would leave gaps, so the
  // remainder is spread over the others.
  const int groups = std::max(1, microbatches / stages);
  const int largest_group = (microbatches + groups - 1) / groups;
  std::vector<int> local_at;
  for (int group = 0; group < groups; ++group) {
    const int size = (microbatches / groups) + (group < microbatches % groups ? 1 : 0);
    for (int local = 0; local < chunks_per_stage; ++local) local_at.insert(local_at.end(), size, local);
  }
  const int total = chunks_per_stage * microbatches;
  return scripted(ChunkPlacement::round_robin, stages, chunks_per_stage, microbatches,
                  [&](StageScript& script, int stage) {
                    const int warm_up = ((chunks_per_stage - 1) * largest_group) + (2 * (stages - 1 - stage));
                    for (int i = 0; i < total + warm_up; ++i) {
                      if (i < total) script.forward(local_at[i]);
                      if (i >= warm_up) script.whole_backward(chunks_per_stage - 1 - local_at[i - warm_up]);
                    }
                  });
}

constexpr int down = 0;
constexpr int up = 1;

Order zb_v(int stages, int chunks_per_stage, int microbatches) {
  const int padded = std::max(microbatches, (2 * stages) - 1);
  return scripted(ChunkPlacement::v, stages, chunks_per_stage, microbatches,
                  [&](StageScript& script, int stage) {
                    for (int i = 0; i < (2 * (stages - stage)) - 1; ++i) script.forward(down);
                    for (int i = 0; i < stage; ++i) {
                      script.forward(up);
                      script.forward(down);
                    }
                    for (int i = 0; i < padded - stage; ++i) {
                      if (i >= stages - stage) {
                        script.forward(down);
                        script.whole_backward(down);
                      }
                      script.forward(up);
                      script.whole_backward(up);
                    }
                    for (int i = 0; i < stage; ++i) {
                      script.backward(down);
                      script.backward(up);
                    }
                    for (int i = 0; i < stages - stage; ++i) {
                      script.backward(down);
                      script.weight();
                    }
                  });
}

Order dualpipe_v(int stages, int chunks_per_stage, int microbatches) {
  const int padded = std::max(microbatches, 2 * stages);
  return scripted(ChunkPlacement::v, stages, chunks_per_stage, microbatches,
                  [&](StageScript& script, int stage) {
                    const int below = stages - 1 - stage;
                    for (int i = 0; i < 2 * below; ++i) script.forward(down);
                    for (int i = 0; i <= stage; ++i) {
                      script.forward(down);
                      script.forward(up);
                    }
                    for (int i = 0; i < below; ++i) {
                      script.whole_backward(up);
                      script.forward(up);
                    }
                    // Each F is paired with a B of the other chunk, so that one runs while the other's
                    // message travels.
                    for (int i = 0; i < padded - stages; ++i) {
                      script.forward(down);
                      script.whole_backward(up);
                      script.forward(up);
                      script.whole_backward(down);
                    }
                    for (int i = 0; i < 2 * (stage + 1); ++i) {
                      const int local = i % 2 == 0 ? up : down;
                      if (i <= stage) {
                        script.whole_backward(local);
                      } else {
                        script.backward(local);
                      }
                    }
                    for (int i = 0; i < below; ++i) {
                      script.weight();
                      script.backward(down);
                    }
                  });
}

}  // namespace

const std::vector<NamedSchedule>& named_schedules() {
  static const std::vector<NamedSchedule> schedules = {
      {"gpipe", ChunkPlacement::round_robin, 1, 1, gpipe,
       [](int stages, int microbatches, int /*sequence_chunks*/) { return gpipe(stages, 1, microbatches); }},
      alternating_schedule<1, 0>("1f1b"),
      {"interleaved", ChunkPlacement::round_robin, 2, std::numeric_limits<int>::max(), interleaved},
      alternating_schedule<1, 1>("zb-h1"),
      alternating_schedule<2, 2>("zb-h2"),
      {"zb-v", ChunkPlacement::v, 2, 2, zb_v},
      {"dualpipe-v", ChunkPlacement::v, 2, 2, dualpipe_v},
  };
  return schedules;
}

const NamedSchedule* find_schedule(std::string_view name) {
  const auto found = std::ranges::find(named_schedules(), name, &NamedSchedule::name);
  return found == named_schedules().end() ? nullptr : &*found;
}

}  // namespace baton
