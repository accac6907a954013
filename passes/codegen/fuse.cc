#include "passes/codegen/fuse.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "passes/codegen/formulas.h"
#include "runtime/executor/arguments.h"

namespace baton::codegen {
namespace {

/// Below this many elements, a kernel saves less time than it takes to compile.
constexpr std::int64_t kLeastElements = 1024;
/// Keeps a kernel's operands within the registers.
constexpr std::size_t kMostMembers = 24;

/// It runs at the place of its last member. So it is open to new members only until something else uses it.
struct Chain {
  std::set<int> members;
  int domain = 0;
  bool open = true;
};

class Fuser {
 public:
  explicit Fuser(Function& function) : function_(function), instructions_(function.instructions) {}

  std::vector<Fusion> run(std::int64_t rows) {
    for (int index = 0; index < std::ssize(instructions_); ++index) visit(index);
    std::map<int, const Chain*> chain_of;
    for (const Chain& chain : chains_) {
      if (!is_worthwhile(chain, rows) ||
          std::ranges::none_of(fusion_of(chain, 0).inputs, &FusionOperand::has_columns))
        continue;
      for (const int member : chain.members) chain_of[member] = &chain;
    }
    std::vector<Fusion> fusions;
    std::vector<Instruction> ordered;
    for (int index = 0; index < std::ssize(instructions_); ++index) {
      const auto found = chain_of.find(index);
      if (found == chain_of.end()) {
        ordered.push_back(instructions_[index]);
      } else if (index == *found->second->members.rbegin()) {
        fusions.push_back(fusion_of(*found->second, static_cast<int>(ordered.size())));
        for (const int member : found->second->members) ordered.push_back(instructions_[member]);
      }
    }
    function_.instructions = std::move(ordered);
    return fusions;
  }

 private:
  const std::vector<Size>& shape(int value) const { return function_.values[value].shape; }

  /// Whether `value` has the shape of `domain`, or one element for each of its rows.
  bool fits(int value, int domain) const {
    std::vector<Size> per_row = shape(domain);
    if (!per_row.empty()) per_row.back() = kOne;
    return shape(value) == shape(domain) || shape(value) == per_row;
  }

  void visit(int index) {
    const Instruction& instruction = instructions_[index];
    const bool fusible = has_formula(instruction, function_);
    Chain chain{.members = {index}};
    if (fusible)
      chain.domain = reduces_rows(instruction) ? instruction.arguments[0].value : instruction.results[0];
    for (const int operand : values_in(instruction.arguments)) {
      users_[operand].push_back(index);
      const auto maker = makers_.find(operand);
      if (maker == makers_.end()) continue;
      Chain& earlier = chains_[maker->second];
      if (!std::exchange(earlier.open, false) || !fusible) continue;
      if (earlier.members.size() + chain.members.size() > kMostMembers) continue;
      if (fits(chain.domain, earlier.domain)) {
        chain.domain = earlier.domain;
      } else if (!fits(earlier.domain, chain.domain)) {
        continue;
      }
      chain.members.merge(earlier.members);
    }
    if (!fusible) return;
    for (const int member : chain.members) makers_[instructions_[member].results[0]] = chains_.size();
    chains_.push_back(std::move(chain));
  }

  bool is_worthwhile(const Chain& chain, std::int64_t rows) const {
    int gain = 0;
    for (const int member : chain.members) {
      if (instructions_[member].name != "aten::expand") gain += gains_alone(instructions_[member]) ? 2 : 1;
    }
    return gain >= 2 && function_.values[chain.domain].elements(rows) >= kLeastElements;
  }

  Fusion fusion_of(const Chain& chain, int first) const {
    Fusion fusion{.first = first, .count = static_cast<int>(chain.members.size()), .domain = chain.domain};
    const auto operand = [&](int value) {
      const bool single = std::ranges::count(shape(value), kOne) == std::ssize(shape(value));
      return FusionOperand{.value = value,
                           .has_columns = !single && shape(value).back() == shape(chain.domain).back()};
    };
    std::set<int> known;
    for (const int member : chain.members) {
      const Instruction& instruction = instructions_[member];
      fusion.reduces |= reduces_rows(instruction);
      for (const int value : values_in(instruction.arguments)) {
        if (known.insert(value).second) fusion.inputs.push_back(operand(value));
      }
      const int result = instruction.results[0];
      known.insert(result);
      const auto users = users_.find(result);
      const bool used_outside =
          users != users_.end() &&
          !std::ranges::includes(chain.members, std::set(users->second.begin(), users->second.end()));
      if (used_outside || std::ranges::count(function_.results, result, &Binding::value) > 0)
        fusion.outputs.push_back(operand(result));
    }
    return fusion;
  }

  Function& function_;
  const std::vector<Instruction>& instructions_;
  std::vector<Chain> chains_;
  /// By value: its index in `chains_`, and the instructions that use it.
  std::map<int, std::size_t> makers_;
  std::map<int, std::vector<int>> users_;
};

}  // namespace

std::vector<Fusion> fuse(Function& function, std::int64_t rows) { return Fuser(function).run(rows); }

}  // namespace baton::codegen
