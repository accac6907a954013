#include "passes/distribute/proof.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <tuple>
#include <unordered_set>
#include <utility>
#include <vector>

namespace baton {
namespace {

using Fault = std::optional<std::string>;
using Kind = Action::Kind;

constexpr MeshAxis kAllRanks = MeshAxis::none;

template <typename List>
bool has_index(const List& list, int index) {
  return index >= 0 && index < std::ssize(list);
}

std::string describe(const Program& program, const Action& action) {
  const std::string part =
      action.microbatch < 0 ? "the whole step" : fmt::format("micro-batch {}", action.microbatch);
  switch (action.kind) {
    case Kind::call:
      return has_index(program.functions, action.index)
                 ? fmt::format("call {} for {}", program.functions[action.index].name, part)
                 : fmt::format("call function {}", action.index);
    case Kind::send:
      return fmt::format("send slot {} of {} to rank {}", action.index, part, action.peer);
    case Kind::receive:
      return fmt::format("receive slot {} of {} from rank {}", action.index, part, action.peer);
    case Kind::all_reduce:
      return fmt::format("all-reduce weights [{}] over ranks [{}]", fmt::join(action.weights, ", "),
                         fmt::join(action.ranks, ", "));
    case Kind::update:
      break;
  }
  return "update";
}

/// Checks what one rank's actions must satisfy whatever the other ranks do.
class RankCheck {
 public:
  RankCheck(const Program& program, int rank) : program_(program), rank_(rank) {}

  Fault run() {
    const std::vector<Action>& actions = program_.ranks[rank_].actions;
    if (actions.empty() || actions.back().kind != Kind::update) {
      return fmt::format("rank {} does not end in an update", rank_);
    }
    for (std::size_t i = 0; i + 1 < actions.size(); ++i) {
      if (const Fault fault = check(actions[i])) {
        return fmt::format("rank {} cannot {} (action {}): {}", rank_, describe(program_, actions[i]), i,
                           *fault);
      }
    }
    return std::nullopt;
  }

 private:
  Fault check(const Action& action) {
    if (action.microbatch < -1 || action.microbatch >= program_.microbatches) {
      return fmt::format("there are {} micro-batches", program_.microbatches);
    }
    switch (action.kind) {
      case Kind::call:
        return check_call(action);
      case Kind::send:
      case Kind::receive:
        if (!has_index(program_.ranks, action.peer)) return "there is no such rank";
        if (action.peer == rank_) return "it would wait for itself";
        return touch(action.index, action.microbatch, action.kind == Kind::receive);
      case Kind::all_reduce:
        return check_all_reduce(action);
      case Kind::update:
        break;
    }
    return "the update must be its last action";
  }

  Fault check_call(const Action& action) {
    if (!has_index(program_.functions, action.index)) return "there is no such function";
    const Function& function = program_.functions[action.index];
    for (const Binding& argument : function.arguments) {
      if (Fault fault = touch(argument.slot, action.microbatch, false)) return fault;
    }
    for (const Binding& result : function.results) {
      if (Fault fault = touch(result.slot, action.microbatch, true)) return fault;
    }
    return std::nullopt;
  }

  Fault check_all_reduce(const Action& action) const {
    std::unordered_set<int> members;
    for (const int member : action.ranks) {
      if (!has_index(program_.ranks, member)) return fmt::format("there is no rank {}", member);
      if (!members.insert(member).second) return fmt::format("rank {} is listed twice", member);
    }
    if (!members.contains(rank_)) return "it is not one of those ranks";
    for (const int weight : action.weights) {
      if (!has_index(program_.weights, weight)) return fmt::format("there is no weight {}", weight);
    }
    return std::nullopt;
  }

  Fault touch(int slot, int microbatch, bool fills) {
    if (!has_index(program_.slots, slot)) return fmt::format("there is no slot {}", slot);
    const bool whole_batch = program_.slots[slot].whole_batch;
    if (!whole_batch && microbatch < 0) return fmt::format("slot {} belongs to a micro-batch", slot);
    const std::int64_t key = (std::int64_t{slot} * program_.microbatches) + (whole_batch ? 0 : microbatch);
    if (fills) {
      filled_.insert(key);
    } else if (!filled_.contains(key)) {
      return fmt::format("it has neither made nor received slot {}", slot);
    }
    return std::nullopt;
  }

  const Program& program_;
  int rank_;
  std::unordered_set<std::int64_t> filled_;
};

/// What a function exchanges with other ranks, in order.
struct Exchanges {
  explicit Exchanges(const Function& function) {
    for (const Instruction& instruction : function.instructions) {
      if (instruction.opcode == Instruction::Opcode::gathered) {
        axes.insert(kAllRanks);
        texts.push_back(fmt::format("the gathering of {}", instruction.name));
      }
      const MeshAxis axis = instruction.meets();
      if (axis == MeshAxis::none) continue;
      axes.insert(axis);
      const Argument& operand = instruction.arguments.at(0);
      const std::string what = operand.kind == Argument::Kind::value
                                   ? to_string(function.values.at(operand.value))
                                   : fmt::format("unit {}", operand.integer.fixed);
      texts.push_back(fmt::format("{} of {} among the {}", instruction.name, what,
                                  axis == MeshAxis::tensor ? "parts" : "replicas"));
    }
  }

  std::vector<std::string> texts;
  std::set<MeshAxis> axes;
};

/// Runs the ranks with every exchange as a rendezvous. A rank waits for one exchange at a time, so the
/// order in which ranks are run cannot change the outcome, and one run decides.
///
/// A call with collectives is one rendezvous for each axis of the mesh that it uses. Ranks that meet there
/// with the same list of collectives go through it in step.
class Rendezvous {
 public:
  explicit Rendezvous(const Program& program)
      : program_(program),
        exchanges_(program.functions.begin(), program.functions.end()),
        next_(program.ranks.size()),
        axes_met_(program.ranks.size()),
        waiting_(program.ranks.size()) {
    for (const RankProgram& rank : program.ranks) {
      for (const MeshAxis axis :
           {kAllRanks, MeshAxis::tensor, MeshAxis::replica, MeshAxis::expert, MeshAxis::context})
        ++lines_[line_through(rank, axis)].size;
    }
  }

  Fault run() {
    for (int rank = static_cast<int>(next_.size()) - 1; rank >= 0; --rank) runnable_.push_back(rank);
    while (!runnable_.empty()) {
      const int rank = runnable_.back();
      runnable_.pop_back();
      while (action_of(rank).kind == Kind::call && axes_met_[rank] == exchanges_of(rank).axes.size()) {
        axes_met_[rank] = 0;
        ++next_[rank];
      }
      if (action_of(rank).kind == Kind::update) continue;
      waiting_[rank] = true;
      if (Fault fault = arrive(rank)) return fault;
    }
    if (std::ranges::find(waiting_, true) == waiting_.end()) return std::nullopt;
    std::string fault = "the ranks would deadlock";
    for (int rank = 0; rank < std::ssize(next_); ++rank) fault += line_of(rank);
    return fault;
  }

 private:
  /// The ranks along one axis of the mesh.
  struct Line {
    std::size_t size = 0;
    std::vector<int> arrived;
  };
  using LineKey = std::pair<MeshAxis, MeshPosition>;

  LineKey line_through(const RankProgram& rank, MeshAxis axis) const {
    return {axis, axis == kAllRanks ? MeshPosition() : mesh_.first_along(axis, rank.position())};
  }

  const Exchanges& exchanges_of(int rank) const { return exchanges_[action_of(rank).index]; }

  const Action& action_of(int rank) const { return program_.ranks[rank].actions[next_[rank]]; }

  std::string line_of(int rank) const {
    if (!waiting_[rank]) return fmt::format("\n  rank {} has reached its update", rank);
    return fmt::format("\n  rank {} waits to {} (action {})", rank, describe(program_, action_of(rank)),
                       next_[rank]);
  }

  void release(int rank) {
    waiting_[rank] = false;
    ++(action_of(rank).kind == Kind::call ? axes_met_ : next_)[rank];
    runnable_.push_back(rank);
  }

  Fault arrive(int rank) {
    if (action_of(rank).kind == Kind::call) return call_together(rank);
    return action_of(rank).kind == Kind::all_reduce ? join(rank) : meet(rank);
  }

  Fault call_together(int rank) {
    const MeshAxis axis =
        *std::next(exchanges_of(rank).axes.begin(), static_cast<std::ptrdiff_t>(axes_met_[rank]));
    auto& [size, arrived] = lines_[line_through(program_.ranks[rank], axis)];
    if (!arrived.empty()) {
      const int first = arrived.front();
      const std::string lines = line_of(first) + line_of(rank);
      const int run = axis == MeshAxis::context ? mesh_.context : 1;
      if ((axis == MeshAxis::tensor || axis == MeshAxis::context) &&
          action_of(first).microbatch / run != action_of(rank).microbatch / run)
        return "the parts of a replica are at different micro-batches" + lines;
      const std::vector<std::string>& theirs = exchanges_of(first).texts;
      const std::vector<std::string>& own = exchanges_of(rank).texts;
      if (&theirs != &own && theirs != own) {
        const auto [one, other] = std::ranges::mismatch(theirs, own);
        return fmt::format("the members of a collective disagree: {} meets {}{}",
                           one == theirs.end() ? "nothing" : *one, other == own.end() ? "nothing" : *other,
                           lines);
      }
    }
    arrived.push_back(rank);
    if (arrived.size() == size) {
      for (const int member : std::exchange(arrived, {})) release(member);
    }
    return std::nullopt;
  }

  Fault meet(int rank) {
    const Action& own = action_of(rank);
    const int peer = own.peer;
    const Action& other = action_of(peer);
    const Kind opposite = own.kind == Kind::send ? Kind::receive : Kind::send;
    if (!waiting_[peer] || other.kind != opposite || other.peer != rank) return std::nullopt;
    if (own.index != other.index || own.microbatch != other.microbatch) {
      return "the two ends of a message disagree" + line_of(peer) + line_of(rank);
    }
    release(rank);
    release(peer);
    return std::nullopt;
  }

  Fault join(int rank) {
    const Action& own = action_of(rank);
    std::vector<int>& arrived = arrived_[own.ranks];
    if (!arrived.empty() && action_of(arrived.front()).weights != own.weights) {
      return "the members of an all-reduce disagree" + line_of(arrived.front()) + line_of(rank);
    }
    arrived.push_back(rank);
    if (arrived.size() == own.ranks.size()) {
      for (const int member : std::exchange(arrived, {})) release(member);
    }
    return std::nullopt;
  }

  const Program& program_;
  Mesh mesh_ = program_.mesh();
  /// By function.
  std::vector<Exchanges> exchanges_;
  std::vector<std::size_t> next_;
  /// Of those of the call at hand.
  std::vector<std::size_t> axes_met_;
  std::map<LineKey, Line> lines_;
  std::vector<bool> waiting_;
  std::vector<int> runnable_;
  /// For each group of ranks, those that wait in its all-reduce.
  std::map<std::vector<int>, std::vector<int>> arrived_;
};

}  // namespace

std::optional<std::string> find_fault(const Program& program) {
  for (int rank = 0; rank < std::ssize(program.ranks); ++rank) {
    if (Fault fault = RankCheck(program, rank).run()) return fault;
  }
  return Rendezvous(program).run();
}

}  // namespace baton
