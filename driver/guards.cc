#include "driver/guards.h"

#include <fmt/format.h>
#include <llvm/Support/Regex.h>

#include "driver/lengths.h"
#include "runtime/io/data/batches.h"
#include "runtime/program/guards.h"

namespace baton {
namespace {

/// An axis of an input is the samples, a number, or a length plus a number.
std::string term_for(Size size) {
  if (size.has_samples()) return "n";
  if (size.is_fixed()) return std::to_string(size.fixed);
  return fmt::format("(l{} + {})", size.variables().front().number, size.fixed);
}

std::vector<Input> bound_inputs(const Model& model, const TraceRequest& request) {
  std::vector<Input> inputs;
  for (const std::string& array : bind_inputs(model, request)) {
    if (!array.empty()) inputs.push_back({array, request.arrays.at(array)});
  }
  return inputs;
}

}  // namespace

std::vector<Guard> guards_of(const Model& model, const TraceRequest& request) {
  static const llvm::Regex size(R"(([^][ (),+*/%<>=!&|-]+)\.size\(([0-9]+)\))");
  std::map<std::string, std::string> arrays;
  for (const auto& [input, array] : llvm::zip(model.inputs(), bind_inputs(model, request)))
    arrays[input.name] = array;
  std::vector<Guard> guards;
  std::set<std::string> seen;
  for (const std::string& text : model.guards()) {
    auto [rest, line] = llvm::StringRef(text).split("  # ");
    Guard guard{.text = line.empty() ? text : fmt::format("{}\n  at {}", rest.str(), line.str())};
    for (llvm::SmallVector<llvm::StringRef> parts; size.match(rest, &parts);) {
      const std::vector<Size>& shape = request.arrays.at(arrays.at(parts[1].str())).shape;
      const std::size_t axis = std::stoul(parts[2].str());
      // Tracing says what is wrong with an array that lacks the axis.
      if (axis >= shape.size()) return {};
      guard.condition.append(rest.begin(), parts[0].begin()).append(term_for(shape[axis]));
      rest = rest.drop_front(parts[0].end() - rest.begin());
    }
    guard.condition += rest;
    const auto [left, right] = llvm::StringRef(guard.condition).split(" == ");
    if (left != right && seen.insert(guard.condition).second) guards.push_back(std::move(guard));
  }
  return guards;
}

void check_usual_batches(const Model& model, const TraceRequest& request, const Dataset* data) {
  const GuardCheck guards(guards_of(model, request));
  const std::vector<Input> inputs = bound_inputs(model, request);
  if (lengths_of(inputs).empty()) return guards.check(request.batch_size, inputs, "a batch");
  if (data == nullptr) return;
  const std::vector<std::vector<std::int64_t>> batches = pick_batches(data->samples(), request.batch_size);
  std::size_t broken = 0;
  for (const std::vector<std::int64_t>& samples : batches) {
    const std::vector<std::int64_t> lengths = padded_lengths(*data, inputs, samples);
    const Extent batch(request.batch_size, lengths);
    if (guards.broken(batch) != nullptr && 2 * ++broken > batches.size())
      guards.check(batch, inputs, "a usual batch of the data");
  }
}

}  // namespace baton
