#include "passes/tokens/masks.h"

#include <ATen/ATen.h>

#include <cmath>

#include "compiler/ir/constants.h"
#include "compiler/ir/evaluate.h"
#include "compiler/ir/structure.h"

namespace baton::tokens {
namespace {

/// What an axis counts among the scores. One of size 1 counts nothing.
enum class Role : std::uint8_t { sample, head, query, key, none };

struct Seen {
  mlir::Value value;
  std::vector<Role> roles;

  bool has(Role role) const { return llvm::is_contained(roles, role); }
  ir::OperatorCall call() const { return value.getDefiningOp<ir::OperatorCall>(); }

  /// For an operand that broadcasts to the value.
  Seen operand(mlir::Value other) const {
    Seen seen{other, {roles.end() - ir::rank_of(other), roles.end()}};
    for (auto&& [role, size] : llvm::zip(seen.roles, ir::shape_of(other)))
      role = size == kOne ? Role::none : role;
    return seen;
  }
};

std::vector<Size> long_sides(mlir::Value value) {
  ir::Shape shape = ir::shape_of(value);
  std::erase(shape, kOne);
  return shape;
}

/// The earliest value with the same elements at the same queries and keys.
Seen source_of(Seen seen) {
  ir::OperatorCall call = seen.call();
  if (!call || call.getNumOperands() != 1) return seen;
  const mlir::Value operand = call.getOperand(0);
  const DType from = ir::type_of(operand).dtype;
  const DType to = ir::type_of(seen.value).dtype;
  const bool converts = call.family() == "_to_copy" &&
                        (is_floating(from) ? is_floating(to) : from == DType::i32 && to == DType::i64);
  const bool cuts_end = call.family() == "slice" && call.argument("start")->integer == Size() &&
                        *call.argument("step") == ir::integer(1) &&
                        long_sides(operand).size() == long_sides(seen.value).size();
  if (converts || cuts_end || call.family() == "expand" || call.family() == "detach")
    return source_of(seen.operand(operand));
  if (call.family() != "reshape" || long_sides(operand) != long_sides(seen.value)) return seen;
  std::erase(seen.roles, Role::none);
  Seen earlier{operand};
  auto next = seen.roles.begin();
  for (const Size size : ir::shape_of(operand)) earlier.roles.push_back(size == kOne ? Role::none : *next++);
  return source_of(earlier);
}

std::optional<double> number_in(const Argument& argument) {
  if (argument.kind == Argument::Kind::real) return argument.real;
  if (argument.kind == Argument::Kind::boolean) return argument.boolean;
  if (argument.kind == Argument::Kind::integer && argument.integer.is_fixed()) return argument.integer.fixed;
  return std::nullopt;
}

/// What all elements of an argument of the call that makes `user` are.
std::optional<double> number_in(const Seen& user, const Argument& argument) {
  if (argument.kind != Argument::Kind::value) return number_in(argument);
  const Seen seen = source_of(user.operand(user.call().getOperand(argument.value)));
  if (ir::OperatorCall full = ir::made_by(seen.value, "full")) return number_in(*full.argument("fill_value"));
  auto constant = seen.value.getDefiningOp<ir::ConstantOp>();
  if (!constant) return std::nullopt;
  const at::Tensor all = ir::contents_of(constant).flatten();
  return all.numel() > 0 && all.eq(all[0]).all().item<bool>() ? std::optional(all[0].item<double>())
                                                              : std::nullopt;
}

/// A sum of the query's token, the key's and 1.
struct Line {
  std::int64_t query = 0;
  std::int64_t key = 0;
  std::int64_t offset = 0;

  Line plus(std::int64_t times, const Line& other) const {
    return {query + (times * other.query), key + (times * other.key), offset + (times * other.offset)};
  }
};

std::optional<Line> line_in(const Seen& user, const Argument& argument);

std::optional<Line> counting_line(const Seen& seen) {
  std::optional<double> start;
  if (ir::OperatorCall range = ir::made_by(seen.value, "arange")) {
    if (range.argument("step") != nullptr && *range.argument("step") != ir::integer(1)) return std::nullopt;
    start = range.argument("start") != nullptr ? number_in(*range.argument("start")) : 0;
  } else if (auto constant = seen.value.getDefiningOp<ir::ConstantOp>()) {
    const at::Tensor all = ir::contents_of(constant).flatten();
    if (all.diff().eq(1).all().item<bool>()) start = all[0].item<double>();
  }
  if (!start || long_sides(seen.value).size() != 1 || !(seen.has(Role::query) || seen.has(Role::key)))
    return std::nullopt;
  return Line{seen.has(Role::query) ? 1 : 0, seen.has(Role::key) ? 1 : 0, std::llround(*start)};
}

std::optional<Line> line_of(const Seen& given) {
  const Seen seen = source_of(given);
  if (ir::type_of(seen.value).dtype != DType::i64) return std::nullopt;
  ir::OperatorCall call = seen.call();
  if (!call || (call.family() != "add" && call.family() != "sub")) return counting_line(seen);
  const std::optional<Line> left = line_in(seen, call.arguments()[0]);
  const std::optional<Line> right = line_in(seen, call.arguments()[1]);
  if (!left || !right || *call.argument("alpha") != ir::integer(1)) return std::nullopt;
  return left->plus(call.family() == "add" ? 1 : -1, *right);
}

std::optional<Line> line_in(const Seen& user, const Argument& argument) {
  if (const std::optional<double> number = number_in(user, argument))
    return *number == std::floor(*number) && std::abs(*number) < kNoBound
               ? std::optional(Line{.offset = std::llround(*number)})
               : std::nullopt;
  return argument.kind == Argument::Kind::value
             ? line_of(user.operand(user.call().getOperand(argument.value)))
             : std::nullopt;
}

/// For a whole batch. Undefined if the value depends on the data, a weight or a length.
at::Tensor known_contents(mlir::Value value, llvm::DenseMap<mlir::Value, at::Tensor>& known) {
  if (known.contains(value)) return known.at(value);
  if (auto constant = value.getDefiningOp<ir::ConstantOp>()) return ir::contents_of(constant);
  auto call = value.getDefiningOp<ir::OperatorCall>();
  if (!call || call.getNumResults() != 1 || ir::type_of(value).has_variables() ||
      !product_of(ir::sizes_in(call.arguments())).variables().empty())
    return {};
  std::vector<at::Tensor> operands;
  for (const mlir::Value operand : call.getOperands()) {
    if (!operands.emplace_back(known_contents(operand, known)).defined()) return {};
  }
  return known[value] =
             ir::evaluate(call, operands, ir::batch_size_of(call->getParentOfType<mlir::ModuleOp>()))[0];
}

/// transformers looks for documents in tokens that it has itself counted from 0.
bool are_one_group(mlir::Value queries, mlir::Value keys) {
  llvm::DenseMap<mlir::Value, at::Tensor> known;
  const std::array both = {known_contents(queries, known), known_contents(keys, known)};
  return std::ranges::all_of(both, &at::Tensor::defined) &&
         std::ranges::all_of(both, [&](const at::Tensor& groups) {
           return groups.eq(both[0].flatten()[0]).all().item<bool>();
         });
}

class MaskReader {
 public:
  explicit MaskReader(const ir::Shape& scores) : scores_(scores) {}

  bool read_additive(const Seen& given) {
    const Seen seen = source_of(given);
    if (auto constant = seen.value.getDefiningOp<ir::ConstantOp>()) {
      const at::Tensor all = ir::contents_of(constant);
      return (all.eq(0) | all.isneginf()).all().item<bool>() && read_table(seen, all.eq(0));
    }
    ir::OperatorCall call = seen.call();
    if (!call || (call.family() != "where" && call.family() != "masked_fill")) return false;
    const bool fills = call.family() == "masked_fill";
    const std::optional<double> if_true = number_in(seen, call.arguments()[fills ? 2 : 1]);
    const std::optional<double> if_false = number_in(seen, call.arguments()[fills ? 0 : 2]);
    // With a finite number, a query that sees no key would take the mean of all.
    const bool is_hard = std::min(if_true, if_false) == -INFINITY && std::max(if_true, if_false) == 0;
    return is_hard && read(seen.operand(call.operand(fills ? "mask" : "condition")), if_true == 0);
  }

  bool hides_keys() const { return !choices_.empty(); }

  MaskSpec build(ir::CallBuilder writer) {
    const auto by_sample = [&](mlir::Value value, const Seen& seen, Role role) {
      const Size length = scores_[static_cast<std::size_t>(role)];
      return writer.expand(writer.reshape(value, {seen.has(Role::sample) ? scores_[0] : kOne, length}),
                           {scores_[0], length});
    };
    for (const auto& [seen, wanted] : choices_) {
      const mlir::Value own =
          by_sample(wanted ? seen.value : writer.each("logical_not", {seen.value}, {}, DType::boolean), seen,
                    Role::key);
      mask_spec_.visible = mask_spec_.visible
                               ? writer.each("logical_and", {mask_spec_.visible, own}, {}, DType::boolean)
                               : own;
    }
    if (groups_.empty()) return mask_spec_;
    mask_spec_.query_groups =
        by_sample(writer.convert(groups_[0].value, DType::i64), groups_[0], Role::query);
    mask_spec_.key_groups = by_sample(writer.convert(groups_[1].value, DType::i64), groups_[1], Role::key);
    return mask_spec_;
  }

 private:
  /// Takes in that a key is seen only where the truth value is `wanted`.
  bool read(const Seen& given, bool wanted) {
    const Seen seen = source_of(given);
    return read_operation(seen, wanted) || add_choice(seen, wanted) || add_choice(given, wanted);
  }

  bool read_operation(const Seen& seen, bool wanted) {
    if (auto constant = seen.value.getDefiningOp<ir::ConstantOp>())
      return read_table(seen, ir::contents_of(constant).eq(wanted));
    ir::OperatorCall call = seen.call();
    if (!call) return false;
    const llvm::StringRef family = call.family();
    const auto read_operand = [&](mlir::Value operand) {
      return ir::type_of(operand).dtype == DType::boolean &&
             read(seen.operand(operand), family.ends_with("_not") != wanted);
    };
    if (family == "full") return number_in(*call.argument("fill_value")) == static_cast<double>(wanted);
    const bool needs_all = wanted
                               ? llvm::is_contained({"bitwise_and", "logical_and", "__and__", "mul"}, family)
                               : llvm::is_contained({"bitwise_or", "logical_or", "__or__"}, family);
    if ((needs_all && call.getNumOperands() == 2) || family.ends_with("_not"))
      return llvm::count_if(call.getOperands(), read_operand) == call.getNumOperands();
    if (family == "tril" || family == "triu") return read_triangle(seen, wanted);
    if (llvm::is_contained({"le", "lt", "ge", "gt"}, family)) return read_comparison(seen, wanted);
    return family == (wanted ? "eq" : "ne") && read_groups(seen);
  }

  /// Whether it varies only with the sample and with `role`, along all of that.
  bool is_list_of(const Seen& seen, Role role) const {
    const Size length = scores_[static_cast<std::size_t>(role)];
    return seen.has(role) && long_sides(seen.value) ==
                                 (seen.has(Role::sample) ? ir::Shape{scores_[0], length} : ir::Shape{length});
  }

  bool add_choice(const Seen& seen, bool wanted) {
    if (!is_list_of(seen, Role::key) || ir::type_of(seen.value).dtype != DType::boolean) return false;
    choices_.emplace_back(seen, wanted);
    return true;
  }

  bool read_groups(const Seen& seen) {
    if (seen.call().getNumOperands() != 2 || !groups_.empty()) return false;
    Seen queries = source_of(seen.operand(seen.call().getOperand(0)));
    Seen keys = source_of(seen.operand(seen.call().getOperand(1)));
    if (queries.has(Role::key)) std::swap(queries, keys);
    const auto is_whole = [](const Seen& each) { return !is_floating(ir::type_of(each.value).dtype); };
    if (!is_list_of(queries, Role::query) || !is_list_of(keys, Role::key) || !is_whole(queries) ||
        !is_whole(keys))
      return false;
    if (!are_one_group(queries.value, keys.value)) groups_ = {queries, keys};
    return true;
  }

  /// Takes in that the line is not negative.
  bool require(const Line& line) {
    if (line.query == 1 && line.key == -1) mask_spec_.ahead = std::min(mask_spec_.ahead, line.offset);
    if (line.query == -1 && line.key == 1) mask_spec_.behind = std::min(mask_spec_.behind, line.offset);
    return line.query * line.key == -1 || std::min({line.query, line.key, line.offset}) >= 0;
  }

  bool read_comparison(const Seen& seen, bool wanted) {
    ir::OperatorCall call = seen.call();
    const std::int64_t sign = call.family().starts_with("g") == wanted ? 1 : -1;
    const Line strictness{.offset = call.family().ends_with("t") == wanted ? -1 : 0};
    const std::optional<Line> right = line_in(seen, call.arguments()[1]);
    if (!right || call.arguments()[0].kind != Argument::Kind::value) return false;
    const auto holds_for = [&](const Line& left) {
      return require(strictness.plus(sign, left.plus(-1, *right)));
    };
    if (const std::optional<Line> left = line_in(seen, call.arguments()[0])) return holds_for(*left);
    const Seen distance = source_of(seen.operand(call.getOperand(0)));
    if (!ir::made_by(distance.value, "abs") || sign > 0) return false;
    const std::optional<Line> inner = line_in(distance, distance.call().arguments()[0]);
    return inner && holds_for(*inner) && holds_for(Line().plus(-1, *inner));
  }

  bool read_triangle(const Seen& seen, bool wanted) {
    ir::OperatorCall call = seen.call();
    const std::optional<double> diagonal = number_in(*call.argument("diagonal"));
    if (!diagonal || seen.roles.end()[-2] != Role::query || seen.roles.back() != Role::key ||
        number_in(seen, call.arguments()[0]) != 1)
      return false;
    const Line inside = Line().plus(call.family() == "tril" ? 1 : -1, {1, -1, std::llround(*diagonal)});
    return require(wanted ? inside : Line{.offset = -1}.plus(-1, inside));
  }

  bool read_table(const Seen& seen, const at::Tensor& sees) {
    if (sees.all().item<bool>()) return true;
    if (!seen.has(Role::query) || !seen.has(Role::key) || long_sides(seen.value).size() != 2 ||
        !sees.any().item<bool>())
      return false;
    const at::Tensor table = sees.squeeze();
    const at::Tensor distances = at::arange(table.size(1)) - at::arange(table.size(0)).unsqueeze(1);
    const auto [lowest, highest] = distances.masked_select(table).aminmax();
    if (!table.equal(distances.ge(lowest) & distances.le(highest))) return false;
    if (highest.item<std::int64_t>() < table.size(1) - 1) require({1, -1, highest.item<std::int64_t>()});
    if (-lowest.item<std::int64_t>() < table.size(0) - 1) require({-1, 1, -lowest.item<std::int64_t>()});
    return true;
  }

  const ir::Shape& scores_;
  MaskSpec mask_spec_;
  std::vector<std::pair<Seen, bool>> choices_;
  /// The queries' and the keys', or none.
  std::vector<Seen> groups_;
};

}  // namespace

std::optional<MaskSpec> read_mask(mlir::Value mask, const ir::Shape& scores) {
  MaskReader reader(scores);
  const Seen all{.roles = {Role::sample, Role::head, Role::query, Role::key}};
  const bool is_whole_mask = mask.getDefiningOp() && reader.read_additive(all.operand(mask));
  if (!is_whole_mask && !reader.hides_keys()) return std::nullopt;
  ir::CallBuilder writer = ir::CallBuilder::before(mask.getDefiningOp());
  writer.builder.setInsertionPointAfterValue(mask);
  MaskSpec mask_spec = reader.build(writer);
  mask_spec.is_whole_mask = is_whole_mask;
  return mask_spec;
}

}  // namespace baton::tokens
