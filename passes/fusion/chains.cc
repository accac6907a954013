#include "passes/fusion/chains.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/codegen/formulas.h"
#include "passes/codegen/moves.h"

namespace baton::fusion {
namespace {

using namespace codegen;
using mlir::Value;

/// Below this many elements, a CPU's kernel saves less time than it takes to compile.
constexpr std::int64_t kLeastElements = 1024;
/// Keeps a kernel's operands within the registers.
constexpr std::size_t kMostMembers = 24;
constexpr std::size_t kMostMembersOnGpus = 64;
constexpr int kOpen = std::numeric_limits<int>::max();

/// It runs at the place of its last member, or before the first other operation that uses it.
struct Chain {
  std::set<int> members;
  Value domain;
  /// The last operation that it needs, and that first user.
  int ready = -1;
  int deadline = kOpen;

  /// Twice an operation's index is that operation's place.
  std::int64_t place() const {
    return std::min(2 * std::int64_t{*members.rbegin()}, (2 * std::int64_t{deadline}) - 1);
  }
};

class Fuser {
 public:
  Fuser(const std::vector<mlir::Operation*>& ops, Target target, const std::set<int>& banned)
      : ops_(ops), target_(target), banned_(banned) {
    for (int index = 0; index < std::ssize(ops_); ++index) visit(index);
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

  std::vector<Group> groups(std::int64_t rows) const {
    std::vector<Chain> all = chains_;
    std::set<int> chained;
    for (const Chain& chain : chains_) chained.insert(chain.members.begin(), chain.members.end());
    for (int index = 0; index < std::ssize(ops_); ++index) {
      if (!chained.contains(index)) all.push_back({.members = {index}});
    }
    std::ranges::stable_sort(all, {}, &Chain::place);
    std::vector<Group> groups;
    for (const Chain& chain : all) {
      groups.push_back({.domain = chain.domain && is_worthwhile(chain, rows) ? chain.domain : nullptr});
      for (const int member : chain.members) groups.back().members.push_back(ops_[member]);
    }
    return groups;
  }

 private:
  static const ir::Shape& shape(Value value) { return ir::shape_of(value); }
  static Size columns(Value value) { return shape(value).empty() ? kOne : shape(value).back(); }
  static ir::Shape leading(Value value) {
    return {shape(value).begin(), shape(value).end() - (shape(value).empty() ? 0 : 1)};
  }
  bool reduces(int index) const { return operators::has(ops_[index], operators::kReduces); }
  Value result_of(int index) const { return ops_[index]->getResult(0); }
  Value domain_of(int index) const { return reduces(index) ? ops_[index]->getOperand(0) : result_of(index); }

  bool moves(int index) const { return regroups_rows(ops_[index]) || !column_runs(ops_[index]).empty(); }
  /// On a GPU it would cost no launch by itself.
  bool is_view(int index) const { return target_ == Target::gpu && ir::is_view(ops_[index]); }

  bool is_fusible(int index) const {
    mlir::Operation* op = ops_[index];
    // A kernel with a member that only predicts could not run in training.
    if (banned_.contains(index) || op->hasAttr(ir::kPredicted)) return false;
    if (has_formula(op, target_)) return true;
    if (target_ == Target::cpu) return false;
    return draws_mask(op) || (moves(index) && (!is_view(index) || makers_.contains(op->getOperand(0))));
  }

  /// Whether `value` has the shape of `domain`, or one element for each of its rows. On a GPU, only the
  /// number of rows counts for now.
  bool fits(Value value, Value domain) const {
    if (target_ == Target::gpu) return product_of(leading(value)) == product_of(leading(domain));
    std::vector<Size> per_row = shape(domain);
    if (!per_row.empty()) per_row.back() = kOne;
    return shape(value) == shape(domain) || shape(value) == per_row;
  }

  /// The operation at `index`, with those of its operands' chains that fit and have no earlier deadline.
  std::pair<Chain, std::set<std::size_t>> joined(int index, int deadline) const {
    Chain chain{.members = {index}, .domain = domain_of(index)};
    std::set<std::size_t> taken;
    for (const Value operand : ops_[index]->getOperands()) {
      const auto maker = makers_.find(operand);
      if (maker == makers_.end()) {
        chain.ready = std::max(chain.ready, indices_.lookup_or(operand.getDefiningOp(), -1));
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
    mlir::Operation* op = ops_[index];
    indices_[op] = index;
    if (is_fusible(index)) {
      // On a GPU it may still join a chain that is in use, if all that it needs is there by then.
      auto [chain, taken] = joined(index, target_ == Target::gpu ? 0 : kOpen);
      while (chain.ready >= chain.deadline) std::tie(chain, taken) = joined(index, chain.deadline + 1);
      for (const std::size_t earlier : taken) chains_[earlier].members.clear();
      for (const int member : chain.members) makers_[result_of(member)] = chains_.size();
      chains_.push_back(std::move(chain));
    }
    for (const Value operand : op->getOperands()) {
      if (!makers_.contains(operand)) continue;
      Chain& used = chains_[makers_.at(operand)];
      if (!used.members.contains(index)) used.deadline = std::min(used.deadline, index);
    }
  }

  bool is_output(const Chain& chain, int member) const {
    return llvm::any_of(ops_[member]->getUsers(), [&](mlir::Operation* user) {
      return !chain.members.contains(indices_.lookup_or(user, -1));
    });
  }

  /// The values that a kernel would go along: what it reduces and what it writes.
  std::vector<Value> swept_values(const Chain& chain) const {
    std::vector<Value> values;
    for (const int member : chain.members) {
      if (reduces(member) || is_output(chain, member)) values.push_back(domain_of(member));
    }
    return values;
  }

  Value widest_value(const Chain& chain) const {
    std::vector<Value> values = swept_values(chain);
    if (values.empty()) return chain.domain;
    const Size width =
        columns(std::ranges::max(values, {}, [&](Value value) { return columns(value) != kOne; }));
    for (const int member : chain.members) values.push_back(result_of(member));
    std::erase_if(values, [&](Value value) { return columns(value) != width; });
    return std::ranges::max(values, {}, [&](Value value) { return shape(value).size(); });
  }

  bool has_one_domain(const Chain& chain) const {
    const auto has_other_width = [&](Value value) {
      return columns(value) != kOne && columns(value) != columns(chain.domain);
    };
    if (std::ranges::any_of(swept_values(chain), has_other_width)) return false;
    bool has_reduction = false;
    bool shifts = false;
    for (const int member : chain.members) {
      mlir::Operation* op = ops_[member];
      has_reduction = has_reduction || reduces(member);
      shifts = shifts || !column_runs(op).empty();
      const std::vector<Size> own = leading(result_of(member));
      if (own == leading(chain.domain)) continue;
      // What broadcasts along some of its axes means nothing along those of the domain.
      const auto regroups = [&](Value value) {
        return product_of(leading(value)) == kOne || product_of(leading(value)) == product_of(own);
      };
      if (!llvm::all_of(op->getOperands(), regroups)) return false;
    }
    return !has_reduction || !shifts;
  }

  bool is_worthwhile(const Chain& chain, std::int64_t rows) const {
    int gain = 0;
    for (const int member : chain.members) {
      mlir::Operation* op = ops_[member];
      if (ir::is_view(op)) continue;
      const bool counts_twice =
          target_ == Target::cpu ? operators::has(op, operators::kGainsAlone) : mlir::isa<ir::RandomOp>(op);
      gain += counts_twice ? 2 : 1;
    }
    if (gain < 2) return false;
    if (target_ == Target::gpu) return !shape(chain.domain).empty() && has_one_domain(chain);
    const auto is_input_along_rows = [&](Value value) {
      return !chain.members.contains(indices_.lookup_or(value.getDefiningOp(), -1)) &&
             product_of(shape(value)) != kOne && columns(value) == columns(chain.domain);
    };
    return ir::type_of(chain.domain).elements(rows) >= kLeastElements &&
           std::ranges::any_of(chain.members, [&](int member) {
             return llvm::any_of(ops_[member]->getOperands(), is_input_along_rows);
           });
  }

  const std::vector<mlir::Operation*>& ops_;
  Target target_;
  const std::set<int>& banned_;
  std::vector<Chain> chains_;
  llvm::DenseMap<mlir::Operation*, int> indices_;
  /// The index in `chains_` of each member's result.
  llvm::DenseMap<Value, std::size_t> makers_;
};

}  // namespace

std::vector<Group> find_chains(const std::vector<mlir::Operation*>& ops, std::int64_t rows, Target target) {
  std::set<int> banned;
  while (true) {
    const Fuser fuser(ops, target, banned);
    std::set<int> misfits = target == Target::gpu ? fuser.misfits() : std::set<int>();
    if (misfits.empty()) return fuser.groups(rows);
    banned.merge(misfits);
  }
}

}  // namespace baton::fusion
