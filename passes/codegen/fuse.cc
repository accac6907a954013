#include "passes/codegen/fuse.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "passes/codegen/formulas.h"
#include "passes/codegen/moves.h"
#include "runtime/engine/executor/arguments.h"
#include "runtime/engine/executor/predicting.h"

namespace baton::codegen {
namespace {

/// Below this many elements, a CPU's kernel saves less time than it takes to compile.
constexpr std::int64_t kLeastElements = 1024;
/// Keeps a kernel's operands within the registers.
constexpr std::size_t kMostMembers = 24;
constexpr std::size_t kMostMembersOnGpus = 64;
constexpr int kOpen = std::numeric_limits<int>::max();

/// It runs at the place of its last member, or before the first other instruction that uses it.
struct Chain {
  std::set<int> members;
  int domain = 0;
  /// The last instruction that it needs, and that first user.
  int ready = -1;
  int deadline = kOpen;

  /// Twice an instruction's index is that instruction's place.
  std::int64_t place() const {
    return std::min(2 * std::int64_t{*members.rbegin()}, (2 * std::int64_t{deadline}) - 1);
  }
};

class Fuser {
 public:
  Fuser(const Function& function, Target target, const std::set<int>& banned)
      : function_(function), instructions_(function.instructions), target_(target), banned_(banned) {
    for (int index = 0; index < std::ssize(instructions_); ++index) visit(index);
    std::erase_if(chains_, [](const Chain& chain) { return chain.members.empty(); });
    for (Chain& chain : chains_) chain.domain = target == Target::gpu ? widest_value(chain) : chain.domain;
  }

  /// The moves and reshapes that keep their chains from being one kernel.
  std::set<int> misfits() const {
    std::set<int> all;
    for (const Chain& chain : chains_) {
      std::set<int> own;
      for (const int member : chain.members) {
        if (is_view(member) && is_output(chain, member)) own.insert(member);
      }
      if (own.empty() && !has_one_domain(chain))
        std::ranges::copy_if(chain.members, std::inserter(own, own.end()),
                             [&](int member) { return moves(member); });
      all.merge(own);
    }
    return all;
  }

  /// Gives `result` the instructions in their new order, and the fusions.
  void finish(std::int64_t rows, Function& result) const {
    std::vector<Chain> all = chains_;
    std::set<int> chained;
    for (const Chain& chain : chains_) chained.insert(chain.members.begin(), chain.members.end());
    for (int index = 0; index < std::ssize(instructions_); ++index) {
      if (!chained.contains(index)) all.push_back({.members = {index}, .domain = -1});
    }
    std::ranges::stable_sort(all, {}, &Chain::place);
    for (const Chain& chain : all) {
      if (chain.domain >= 0 && is_worthwhile(chain, rows))
        result.fusions.push_back(fusion_of(chain, static_cast<int>(result.instructions.size())));
      for (const int member : chain.members) result.instructions.push_back(instructions_[member]);
    }
  }

 private:
  const std::vector<Size>& shape(int value) const { return function_.values[value].shape; }
  Size columns(int value) const { return shape(value).empty() ? kOne : shape(value).back(); }
  std::vector<Size> leading(int value) const {
    return {shape(value).begin(), shape(value).end() - (shape(value).empty() ? 0 : 1)};
  }
  int result_of(int index) const { return instructions_[index].results[0]; }
  int domain_of(int index) const {
    return reduces_rows(instructions_[index]) ? instructions_[index].arguments[0].value : result_of(index);
  }

  bool moves(int index) const {
    return regroups_rows(instructions_[index], function_) ||
           !column_runs(instructions_[index], function_).empty();
  }
  /// On a GPU it would cost no launch by itself.
  bool is_view(int index) const {
    const std::string& name = instructions_[index].name;
    return target_ == Target::gpu &&
           (name == "aten::expand" || name == "aten::reshape" || name == "aten::slice.Tensor");
  }

  bool is_fusible(int index) const {
    const Instruction& instruction = instructions_[index];
    if (banned_.contains(index)) return false;
    if (has_formula(instruction, function_, target_)) return true;
    if (target_ == Target::cpu) return false;
    return draws_mask(instruction, function_) ||
           (moves(index) && (!is_view(index) || makers_.contains(instruction.arguments[0].value)));
  }

  /// Whether `value` has the shape of `domain`, or one element for each of its rows. On a GPU, only the
  /// number of rows counts for now.
  bool fits(int value, int domain) const {
    if (target_ == Target::gpu) return product_of(leading(value)) == product_of(leading(domain));
    std::vector<Size> per_row = shape(domain);
    if (!per_row.empty()) per_row.back() = kOne;
    return shape(value) == shape(domain) || shape(value) == per_row;
  }

  /// The instruction at `index`, with those of its operands' chains that fit and have no earlier deadline.
  std::pair<Chain, std::set<std::size_t>> joined(int index, int deadline) const {
    Chain chain{.members = {index}, .domain = domain_of(index)};
    std::set<std::size_t> taken;
    for (const int operand : values_in(instructions_[index].arguments)) {
      const auto maker = makers_.find(operand);
      if (maker == makers_.end()) {
        if (definers_.contains(operand)) chain.ready = std::max(chain.ready, definers_.at(operand));
        continue;
      }
      const Chain& earlier = chains_[maker->second];
      if (taken.contains(maker->second)) continue;
      const bool has_room = earlier.members.size() + chain.members.size() <=
                            (target_ == Target::gpu ? kMostMembersOnGpus : kMostMembers);
      const bool is_within = fits(chain.domain, earlier.domain);
      if (earlier.deadline < deadline || !has_room || (!is_within && !fits(earlier.domain, chain.domain))) {
        chain.ready = std::max(chain.ready, std::min(index, earlier.deadline));
        continue;
      }
      if (is_within) chain.domain = earlier.domain;
      chain.members.insert(earlier.members.begin(), earlier.members.end());
      chain.ready = std::max(chain.ready, earlier.ready);
      chain.deadline = std::min(chain.deadline, earlier.deadline);
      taken.insert(maker->second);
    }
    return {chain, taken};
  }

  void visit(int index) {
    const Instruction& instruction = instructions_[index];
    if (is_fusible(index)) {
      // On a GPU it may still join a chain that is in use, if all that it needs is there by then.
      auto [chain, taken] = joined(index, target_ == Target::gpu ? 0 : kOpen);
      while (chain.ready >= chain.deadline) std::tie(chain, taken) = joined(index, chain.deadline + 1);
      for (const std::size_t earlier : taken) chains_[earlier].members.clear();
      for (const int member : chain.members) makers_[result_of(member)] = chains_.size();
      chains_.push_back(std::move(chain));
    }
    for (const int operand : values_in(instruction.arguments)) {
      users_[operand].insert(index);
      if (!makers_.contains(operand)) continue;
      Chain& used = chains_[makers_.at(operand)];
      if (!used.members.contains(index)) used.deadline = std::min(used.deadline, index);
    }
    for (const int result : instruction.results) definers_[result] = index;
  }

  bool is_output(const Chain& chain, int member) const {
    const auto users = users_.find(result_of(member));
    return (users != users_.end() && !std::ranges::includes(chain.members, users->second)) ||
           std::ranges::count(function_.results, result_of(member), &Binding::value) > 0;
  }

  /// The values that a kernel would go along: what it reduces and what it writes.
  std::vector<int> swept_values(const Chain& chain) const {
    std::vector<int> values;
    for (const int member : chain.members) {
      if (reduces_rows(instructions_[member]) || is_output(chain, member))
        values.push_back(domain_of(member));
    }
    return values;
  }

  int widest_value(const Chain& chain) const {
    std::vector<int> values = swept_values(chain);
    if (values.empty()) return chain.domain;
    const Size width =
        columns(std::ranges::max(values, {}, [&](int value) { return columns(value) != kOne; }));
    for (const int member : chain.members) values.push_back(result_of(member));
    std::erase_if(values, [&](int value) { return columns(value) != width; });
    return std::ranges::max(values, {}, [&](int value) { return shape(value).size(); });
  }

  bool has_one_domain(const Chain& chain) const {
    const auto has_other_width = [&](int value) {
      return columns(value) != kOne && columns(value) != columns(chain.domain);
    };
    if (std::ranges::any_of(swept_values(chain), has_other_width)) return false;
    bool reduces = false;
    bool shifts = false;
    for (const int member : chain.members) {
      const Instruction& instruction = instructions_[member];
      reduces = reduces || reduces_rows(instruction);
      shifts = shifts || !column_runs(instruction, function_).empty();
      const std::vector<Size> own = leading(result_of(member));
      if (own == leading(chain.domain)) continue;
      // What broadcasts along some of its axes means nothing along those of the domain.
      const auto regroups = [&](int value) {
        return product_of(leading(value)) == kOne || product_of(leading(value)) == product_of(own);
      };
      if (!std::ranges::all_of(values_in(instruction.arguments), regroups)) return false;
    }
    return !reduces || !shifts;
  }

  bool is_worthwhile(const Chain& chain, std::int64_t rows) const {
    int gain = 0;
    for (const int member : chain.members) {
      const Instruction& instruction = instructions_[member];
      if (instruction.name == "aten::expand" || is_view(member)) continue;
      const bool counts_twice = target_ == Target::cpu ? gains_alone(instruction)
                                                       : instruction.opcode == Instruction::Opcode::random;
      gain += counts_twice ? 2 : 1;
    }
    if (gain < 2) return false;
    if (target_ == Target::gpu) return !shape(chain.domain).empty() && has_one_domain(chain);
    return function_.values[chain.domain].elements(rows) >= kLeastElements &&
           std::ranges::any_of(fusion_of(chain, 0).inputs, &FusionOperand::has_columns);
  }

  Fusion fusion_of(const Chain& chain, int first) const {
    Fusion fusion{.first = first, .count = static_cast<int>(chain.members.size()), .domain = chain.domain};
    const auto operand = [&](int value) {
      const bool has_columns = target_ == Target::gpu ? columns(value) != kOne
                                                      : product_of(shape(value)) != kOne &&
                                                            columns(value) == columns(chain.domain);
      return FusionOperand{.value = value, .has_columns = has_columns};
    };
    std::set<int> known;
    for (const int member : chain.members) {
      const Instruction& instruction = instructions_[member];
      fusion.reduces |= reduces_rows(instruction);
      for (const int value : values_in(instruction.arguments)) {
        if (known.insert(value).second) fusion.inputs.push_back(operand(value));
      }
      known.insert(result_of(member));
      if (is_output(chain, member)) fusion.outputs.push_back(operand(result_of(member)));
    }
    return fusion;
  }

  const Function& function_;
  const std::vector<Instruction>& instructions_;
  Target target_;
  const std::set<int>& banned_;
  std::vector<Chain> chains_;
  /// By value: its index in `chains_`, the instruction that makes it, and those that use it.
  std::map<int, std::size_t> makers_;
  std::map<int, int> definers_;
  std::map<int, std::set<int>> users_;
};

}  // namespace

void fuse(Function& function, std::int64_t rows, Target target) {
  // A kernel with a member that only predicts could not run in training.
  std::set<int> banned;
  const std::vector<bool> predicts = only_predicting(function);
  for (int index = 0; index < std::ssize(predicts); ++index) {
    if (predicts[index]) banned.insert(index);
  }
  while (true) {
    const Fuser fuser(function, target, banned);
    std::set<int> misfits = target == Target::gpu ? fuser.misfits() : std::set<int>();
    if (!misfits.empty()) {
      banned.merge(misfits);
      continue;
    }
    Function fused;
    fuser.finish(rows, fused);
    function.instructions = std::move(fused.instructions);
    function.fusions = std::move(fused.fusions);
    return;
  }
}

}  // namespace baton::codegen
