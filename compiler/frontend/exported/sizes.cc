#include "compiler/frontend/exported/sizes.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <nlohmann/json.hpp>
#include <numeric>

namespace baton::exported {
namespace {

/// It also bounds the depth of the reader's recursion.
constexpr std::size_t kLongestExpression = 1 << 12;
constexpr std::int64_t kHighestPower = 4;

std::optional<Size> quotient_of(Size dividend, Size divisor) {
  if (const std::optional<Size> exact = divided(dividend, divisor)) return exact;
  if (!divisor.is_fixed() || divisor.fixed < 1 || dividend.has_samples()) return std::nullopt;
  return Size::of({.kind = Factor::Kind::quotient, .base = dividend, .divisor = divisor.fixed});
}

/// Reads SymPy's `srepr`, such as `Min(Integer(512), Symbol('s1', positive=True))`.
struct Reader {
  /// Consumes it. Nothing if no Size says the same.
  std::optional<Size> read(llvm::StringRef& text) {
    const llvm::StringRef name = text.take_while(llvm::isAlpha);
    if (name == "Symbol") {
      const auto symbol = symbols.find(text.take_front(text.find(')') + 1).str());
      text = text.split(')').second;
      return symbol == symbols.end() ? std::nullopt : std::optional(symbol->second);
    }
    text = text.substr(name.size() + 1);
    if (std::int32_t number = 0; name == "Integer")
      return !text.consumeInteger(10, number) && text.consume_front(")")
                 ? std::optional(Size{.fixed = number})
                 : std::nullopt;
    std::vector<Size> operands;
    do {
      const std::optional<Size> operand = text.empty() ? std::nullopt : read(text);
      if (!operand) return std::nullopt;
      operands.push_back(*operand);
    } while (text.consume_front(", "));
    return text.consume_front(")") ? apply(name, operands) : std::nullopt;
  }

  std::optional<Size> apply(llvm::StringRef name, const std::vector<Size>& x) {
    const auto fold = [&](const auto& join) { return std::accumulate(x.begin() + 1, x.end(), x[0], join); };
    if (name == "Add") return fold(std::plus());
    if (name == "Mul") return product_of(x);
    if (x.size() < 2) return std::nullopt;
    if (name == "Pow" && x[1].is_fixed() && x[1].fixed > 0 && x[1].fixed <= kHighestPower)
      return product_of(std::vector(x[1].fixed, x[0]));
    std::optional<Size> size;
    if (name == "Min" || name == "Max") size = fold(name == "Min" ? smaller_of : larger_of);
    if (name == "FloorDiv" || name.ends_with("Mod")) size = quotient_of(x[0], x[1]);
    if (size && name.ends_with("Mod")) size = x[0] - (x[1] * *size);
    if (size && !size->has_samples() && !llvm::is_contained(found, *size)) found.push_back(*size);
    return size;
  }

  std::map<std::string, Size> symbols;
  std::vector<Size> found;
};

}  // namespace

SizeExpressions::SizeExpressions(const nlohmann::json& graph, const std::vector<std::string>& inputs) {
  const auto expressions_of = [](const nlohmann::json& tensor) {
    std::vector<std::string> texts;
    for (const nlohmann::json& size : tensor.at("sizes"))
      texts.push_back(size.value("/as_expr/expr_str"_json_pointer, ""));
    return texts;
  };
  const nlohmann::json& tensors = graph.at("tensor_values");
  for (const std::string& input : inputs) of_inputs_.push_back(expressions_of(tensors.at(input)));
  for (const nlohmann::json& tensor : tensors) {
    for (const std::string& text : expressions_of(tensor)) {
      if (text.size() <= kLongestExpression) all_.insert(text);
    }
  }
}

std::vector<Size> SizeExpressions::given(const std::vector<std::vector<Size>>& shapes) const {
  Reader reader;
  for (const auto& [texts, shape] : llvm::zip(of_inputs_, shapes)) {
    for (const auto& [text, size] : llvm::zip(texts, shape)) reader.symbols.emplace(text, size);
  }
  for (llvm::StringRef text : all_) reader.read(text);
  return reader.found;
}

}  // namespace baton::exported
