#include "compiler/tracer/unify.h"

#include <cmath>
#include <set>

#include "compiler/ir/arguments.h"

namespace baton::tracing {
namespace {

/// One sample would hide which axes broadcast.
constexpr std::int64_t kFirstSamples = 2;

template <typename Item, typename Part>
auto each_of(const std::vector<Item>& items, const Part& part) {
  std::vector<std::decay_t<std::invoke_result_t<Part, const Item&>>> parts;
  parts.reserve(items.size());
  for (const Item& item : items) parts.push_back(std::invoke(part, item));
  return parts;
}

template <typename Item, typename Part>
bool agree(const std::vector<Item>& items, const Part& part) {
  return llvm::all_equal(each_of(items, part));
}

/// Walks blocks side by side. With `sizes`, it rewrites the first.
class Unifier {
 public:
  explicit Unifier(const std::map<Series, Size>* sizes) : sizes_(sizes) {}

  bool unify(const std::vector<mlir::Block*>& blocks) {
    for (unsigned index = 0; index < blocks[0]->getNumArguments(); ++index) {
      if (!unify(
              each_of(blocks, [&](mlir::Block* block) -> mlir::Value { return block->getArgument(index); })))
        return false;
    }
    // Each ends with a return, so none can end before the others without differing from them.
    for (auto ops = each_of(blocks, [](mlir::Block* block) { return &block->front(); }); ops[0] != nullptr;
         ops = each_of(ops, [](mlir::Operation* op) { return op->getNextNode(); })) {
      current = ops[0];
      if (!unify(ops)) return false;
    }
    return true;
  }

  std::vector<Series> found;
  mlir::Operation* current = nullptr;

 private:
  std::optional<Size> fit(const Series& series) {
    constexpr std::int64_t kLargest = std::int64_t{1} << 40;
    if (llvm::all_equal(series)) return Size{.fixed = series[0]};
    if (std::ranges::min(series) < -kLargest || std::ranges::max(series) > kLargest) return std::nullopt;
    if (seen_.insert(series).second) found.push_back(series);
    return sizes_ != nullptr ? sizes_->at(series) : Size();
  }

  using Lists = std::vector<const std::vector<Argument>*>;

  bool unify(std::vector<Argument>& result, const Lists& lists) {
    if (!agree(lists, [](const auto* list) { return list->size(); })) return false;
    for (std::size_t index = 0; index < result.size(); ++index) {
      if (!unify(result[index], each_of(lists, [&](const auto* list) { return &(*list)[index]; })))
        return false;
    }
    return true;
  }

  bool unify(Argument& result, const std::vector<const Argument*>& all) {
    if (!agree(all, &Argument::kind)) return false;
    if (result.kind == Argument::Kind::list)
      return unify(result.list, each_of(all, [](const Argument* each) { return &each->list; }));
    const auto is_same = [&](const Argument* each) {
      return *each == result || (std::isnan(each->real) && std::isnan(result.real));
    };
    if (std::ranges::all_of(all, is_same)) return true;
    const auto is_whole = [](const Argument* each) {
      return std::abs(each->real) < 1e12 && each->real == std::floor(each->real);
    };
    std::optional<Size> size;
    if (result.kind == Argument::Kind::integer)
      size = fit(each_of(all, [](const Argument* each) { return each->integer.fixed; }));
    if (result.kind == Argument::Kind::real && reals_may_vary_ && std::ranges::all_of(all, is_whole))
      size = fit(each_of(all, [](const Argument* each) { return static_cast<std::int64_t>(each->real); }));
    if (size) result = ir::integer(*size);
    return size.has_value();
  }

  bool unify(const std::vector<mlir::Value>& values) {
    mlir::Value first = values[0];
    for (const mlir::Value value : values) first_of_[value] = first;
    if (!std::ranges::all_of(values, ir::is_tensor)) return std::ranges::none_of(values, ir::is_tensor);
    if (!agree(values,
               [](mlir::Value each) { return std::pair(ir::type_of(each).dtype, ir::rank_of(each)); }))
      return false;
    TensorType type = ir::type_of(first);
    for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
      const std::optional<Size> size =
          fit(each_of(values, [&](mlir::Value each) { return ir::type_of(each).shape[axis].fixed; }));
      if (!size) return false;
      type.shape[axis] = *size;
    }
    if (sizes_ != nullptr) first.setType(ir::ValueType::get(first.getContext(), type));
    return true;
  }

  bool matches(mlir::Operation* first, mlir::Operation* other) const {
    const auto same_value = [&](mlir::Value a, mlir::Value b) { return first_of_.lookup(b) == a; };
    if (first->getName() != other->getName() || first->getNumResults() != other->getNumResults() ||
        !std::equal(first->operand_begin(), first->operand_end(), other->operand_begin(),
                    other->operand_end(), same_value)) {
      return false;
    }
    if (auto call = mlir::dyn_cast<ir::OperatorCall>(first))
      return call.getCallee() == mlir::cast<ir::OperatorCall>(other).getCallee();
    return first->getAttrDictionary() == other->getAttrDictionary();
  }

  bool unify(const std::vector<mlir::Operation*>& ops) {
    if (!std::ranges::all_of(ops, [&](mlir::Operation* op) { return matches(ops[0], op); })) return false;
    if (auto call = mlir::dyn_cast<ir::OperatorCall>(ops[0])) {
      // An integer in place of a real must not change the result's type.
      reals_may_vary_ = call.getNumOperands() == 0 || is_floating(ir::type_of(call.getOperand(0)).dtype);
      std::vector<Argument> arguments = call.arguments();
      if (!unify(arguments, each_of(ops, [](mlir::Operation* op) {
                   return &mlir::cast<ir::OperatorCall>(op).arguments();
                 })))
        return false;
      if (sizes_ != nullptr)
        call.setPatternAttr(ir::ArgumentsAttr::get(call.getContext(), std::move(arguments)));
    }
    for (unsigned index = 0; index < ops[0]->getNumResults(); ++index) {
      if (!unify(each_of(ops, [&](mlir::Operation* op) -> mlir::Value { return op->getResult(index); })))
        return false;
    }
    return true;
  }

  const std::map<Series, Size>* sizes_;
  std::set<Series> seen_;
  bool reals_may_vary_ = false;
  llvm::DenseMap<mlir::Value, mlir::Value> first_of_;
};

}  // namespace

std::optional<std::vector<Series>> differences(std::span<mlir::Block* const> blocks,
                                               mlir::Operation** culprit) {
  Unifier unifier(nullptr);
  if (unifier.unify(std::vector(blocks.begin(), blocks.end()))) return std::move(unifier.found);
  if (culprit != nullptr) *culprit = unifier.current;
  return std::nullopt;
}

void unify(std::span<mlir::Block* const> blocks, const std::map<Series, Size>& sizes) {
  Unifier(&sizes).unify(std::vector(blocks.begin(), blocks.end()));
}

std::unique_ptr<mlir::Block> unify_samples(const TraceAt& trace_at, mlir::Block& confirming,
                                           std::int64_t samples) {
  std::unique_ptr<mlir::Block> first;
  std::unique_ptr<mlir::Block> second;
  try {
    first = trace_at(kFirstSamples);
    second = trace_at(kFirstSamples + 1);
  } catch (const std::exception&) {
    return nullptr;
  }
  const std::array blocks = {first.get(), second.get(), &confirming};
  const std::optional<std::vector<Series>> found = differences(blocks);
  if (!found) return nullptr;
  std::map<Series, Size> sizes;
  for (const Series& series : *found) {
    const std::int64_t slope = series[1] - series[0];
    sizes[series] = {.per_sample = slope, .fixed = series[0] - (slope * kFirstSamples)};
    if (sizes[series].at(samples) != series[2]) return nullptr;
  }
  unify(blocks, sizes);
  return first;
}

}  // namespace baton::tracing
