#include "runtime/train/shard_pieces.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

namespace baton {
namespace {

using enum Instruction::Opcode;

void for_each_operand(auto& arguments, const auto& visit) {
  for (auto& argument : arguments) {
    if (argument.kind == Argument::Kind::value) visit(argument.value);
    for_each_operand(argument.list, visit);
  }
}

bool is_view(const Instruction& instruction) {
  static const std::set<std::string_view> kViews = {
      "aten::t",       "aten::transpose", "aten::permute",   "aten::view",    "aten::_unsafe_view",
      "aten::reshape", "aten::expand",    "aten::unsqueeze", "aten::squeeze", "aten::slice",
      "aten::select",  "aten::alias",     "aten::detach"};
  return instruction.opcode == call && !instruction.arguments.empty() &&
         instruction.arguments[0].kind == Argument::Kind::value &&
         kViews.contains(std::string_view(instruction.name).substr(0, instruction.name.find('.')));
}

/// Cuts one function. A weight and its views are made anew in each piece that uses them; any other value
/// gets from piece to piece through a new slot.
class Cutter {
 public:
  Cutter(const Function& whole, const ShardLayout& layout, std::vector<Slot>& slots)
      : whole_(whole), layout_(layout), slots_(slots) {
    for (const Binding argument : whole.arguments) slot_of_[argument.value] = argument.slot;
  }

  std::vector<Function> cut() {
    const std::vector<std::vector<const Instruction*>> runs = runs_of(work_in_order());
    if (runs.size() == 1) return {whole_};
    for (const auto& run : runs) {
      pieces_.push_back({.name = fmt::format("{}.{}", whole_.name, pieces_.size()),
                         .stage = whole_.stage,
                         .phase = whole_.phase});
      numbers_.clear();
      for (const Instruction* instruction : run) append(*instruction);
    }
    for (const Binding result : whole_.results) {
      const Origin origin = origins_.contains(result.value)
                                ? origins_[result.value]
                                : Origin{pieces_.size() - 1, number_of(result.value)};
      pieces_[origin.piece].results.push_back({origin.number, result.slot});
    }
    return std::move(pieces_);
  }

 private:
  struct Origin {
    std::size_t piece;
    int number;
  };
  struct WeightView {
    const Instruction* maker;
    int unit;
  };

  /// Leaves out the weights' views, and moves each `accumulate` up to where its operand is made.
  std::vector<const Instruction*> work_in_order() {
    std::vector<std::pair<std::size_t, const Instruction*>> work;
    std::map<int, std::size_t> made_at;
    for (const Instruction& instruction : whole_.instructions) {
      const int operand = instruction.arguments.empty() ? -1 : instruction.arguments[0].value;
      if (instruction.opcode == read && layout_.unit_of.contains(instruction.name)) {
        views_[instruction.results[0]] = {&instruction, layout_.unit_of.at(instruction.name)};
      } else if (is_view(instruction) && instruction.results.size() == 1 && views_.contains(operand)) {
        views_[instruction.results[0]] = {&instruction, views_[operand].unit};
      } else {
        const bool moves_up = instruction.opcode == accumulate && made_at.contains(operand);
        for (const int result : instruction.results) made_at[result] = work.size();
        work.emplace_back(moves_up ? made_at[operand] : work.size(), &instruction);
      }
    }
    std::ranges::stable_sort(work, {}, [](const auto& entry) { return entry.first; });
    const auto instructions = std::views::values(work);
    return {instructions.begin(), instructions.end()};
  }

  /// A run ends with the last use of its units, where the next use is of another.
  std::vector<std::vector<const Instruction*>> runs_of(const std::vector<const Instruction*>& work) const {
    std::vector<std::vector<const Instruction*>> runs(1);
    std::set<int> held;
    auto placed = work.begin();
    for (auto next = work.begin(); next != work.end(); ++next) {
      std::set<int> used;
      if ((*next)->opcode == accumulate) used.insert(layout_.unit_of.at((*next)->name));
      for_each_operand((*next)->arguments, [&](int value) {
        if (views_.contains(value)) used.insert(views_.at(value).unit);
      });
      if (used.empty()) continue;
      if (!std::ranges::includes(held, used)) {
        if (!held.empty()) runs.emplace_back();
        held = used;
      }
      runs.back().insert(runs.back().end(), placed, next + 1);
      placed = next + 1;
    }
    runs.back().insert(runs.back().end(), placed, work.end());
    return runs;
  }

  int define(int value) {
    pieces_.back().values.push_back(whole_.values[value]);
    return numbers_[value] = static_cast<int>(pieces_.back().values.size()) - 1;
  }

  /// Brings the value into the last piece if it is not yet there.
  int number_of(int value) {
    if (!numbers_.contains(value) && views_.contains(value)) append(*views_[value].maker);
    if (numbers_.contains(value)) return numbers_[value];
    if (!slot_of_.contains(value)) {
      slot_of_[value] = static_cast<int>(slots_.size());
      slots_.push_back({.type = whole_.values[value]});
      const Origin origin = origins_.at(value);
      pieces_[origin.piece].results.push_back({origin.number, slot_of_[value]});
    }
    pieces_.back().arguments.push_back({define(value), slot_of_[value]});
    return numbers_[value];
  }

  void append(Instruction instruction) {
    for_each_operand(instruction.arguments, [&](int& value) { value = number_of(value); });
    for (int& result : instruction.results) {
      if (result == -1) continue;
      origins_[result] = {pieces_.size() - 1, define(result)};
      result = numbers_[result];
    }
    pieces_.back().instructions.push_back(std::move(instruction));
  }

  const Function& whole_;
  const ShardLayout& layout_;
  std::vector<Slot>& slots_;
  std::vector<Function> pieces_;
  // These are all by a value's number in the whole function.
  std::map<int, WeightView> views_;
  std::map<int, Origin> origins_;
  std::map<int, int> slot_of_;
  std::map<int, int> numbers_;
};

/// An early piece must not overwrite what a later one has yet to read.
bool can_be_cut(const Function& function) {
  std::set<int> filled;
  for (const Binding result : function.results) filled.insert(result.slot);
  return function.phase != Phase::prepare && std::ranges::none_of(function.arguments, [&](Binding argument) {
           return filled.contains(argument.slot);
         });
}

}  // namespace

Program cut_into_pieces(const Program& program, const ShardLayout& layout) {
  Program result = program;
  result.functions.clear();
  std::vector<int> first_piece = {0};
  for (const Function& function : program.functions) {
    std::vector<Function> pieces =
        can_be_cut(function) ? Cutter(function, layout, result.slots).cut() : std::vector{function};
    std::ranges::move(pieces, std::back_inserter(result.functions));
    first_piece.push_back(static_cast<int>(result.functions.size()));
  }
  for (RankProgram& rank : result.ranks) {
    for (Action action : std::exchange(rank.actions, {})) {
      const bool calls = action.kind == Action::Kind::call;
      const int end = calls ? first_piece[action.index + 1] : action.index + 1;
      if (calls) action.index = first_piece[action.index];
      for (; action.index < end; ++action.index) rank.actions.push_back(action);
    }
  }
  return result;
}

}  // namespace baton
