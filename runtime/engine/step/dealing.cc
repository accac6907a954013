#include "runtime/engine/step/dealing.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "runtime/engine/gpu/emulation.h"
#include "runtime/engine/gpu/transfers.h"

namespace baton {
namespace {

bool is_packed(const TensorType& type) {
  return std::ranges::count(product_of(type.shape).variables(), Factor::Kind::count, &Factor::kind) > 0;
}

/// Dealing by work never gives a micro-batch more live positions than the plan's rows could have. So more
/// rows fit wherever little else is kept for each.
std::int64_t most_rows_of(const Program& program) {
  constexpr std::int64_t kPackedPerOtherByte = 32;
  if (!program.deals_rows()) return 0;
  const std::int64_t planned = program.rows_of(0, program.batch_size).count;
  std::int64_t packed = 0;
  std::int64_t other = 1;
  for (const Slot& slot : program.slots) {
    if (!slot.whole_batch && slot.type.has_rows())
      (is_packed(slot.type) ? packed : other) += slot.type.bytes(planned);
  }
  return planned * std::clamp<std::int64_t>(packed / (kPackedPerOtherByte * other), 1, 2);
}

std::int64_t tokens_in(const Program& program, const Deal& deal, const std::vector<LiveSet>& sets) {
  std::int64_t most = 0;
  for (const LiveSet& set : sets) {
    if (set.is_of_tokens) most = std::max(most, set.marks.sum().item<std::int64_t>());
  }
  if (most > 0) return most;
  for (const Input& input : program.inputs) {
    if (input.holds_tokens()) most = std::max(most, input.type.elements(deal.whole.extent()));
  }
  return most;
}

}  // namespace

std::vector<std::vector<std::int64_t>> deal_by_work(std::span<const double> work, int parts,
                                                    std::int64_t most) {
  std::vector<std::int64_t> order(work.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t row) { return work[row]; });
  std::vector<std::vector<std::int64_t>> hands(parts);
  // The work, the rows and the number of each part that has room.
  std::set<std::tuple<double, std::int64_t, int>> open;
  for (int part = 0; part < parts; ++part) open.emplace(0, 0, part);
  for (const std::int64_t row : order) {
    const auto [sum, rows, part] = open.extract(open.begin()).value();
    hands[part].push_back(row);
    if (rows + 1 < most) open.emplace(sum + work[row], rows + 1, part);
  }
  for (std::vector<std::int64_t>& hand : hands) std::ranges::sort(hand);
  return hands;
}

Dealer::Dealer(const Program& program, int rank, c10::Device device)
    : program_(program), device_(device), most_rows_(most_rows_of(program)) {
  std::set<int> own;
  for (const Action& action : program.ranks.at(rank).actions) {
    if (action.microbatch >= 0) own.insert(action.microbatch);
  }
  own_microbatches_.assign(own.begin(), own.end());
}

Deal Dealer::deal(const Step& step, Executor& executor) const {
  const OnHost on_host;
  Deal deal{.whole = {.count = step.rows, .variables = step.lengths}};
  if (step.lengths.empty()) {
    for (const Factor& length : lengths_of(program_.inputs)) deal.whole.variables.push_back(length.at(0));
  }
  for (int microbatch = 0; microbatch < program_.microbatches; ++microbatch) {
    const auto [first, count] = program_.rows_of(microbatch, step.rows);
    deal.microbatches.push_back({.first = first, .count = count, .variables = deal.whole.variables});
  }
  const std::vector<LiveSet> sets = program_.survey ? executor.survey(deal.whole) : std::vector<LiveSet>();
  deal.tokens = step.tokens ? *step.tokens : tokens_in(program_, deal, sets);
  if (!program_.survey) return deal;
  if (most_rows_ > 0 && !step.predicting) balance(sets, deal);
  for (const int microbatch : own_microbatches_) {
    if (deal.microbatches[microbatch].count > 0)
      find_live_sets(executor, deal.microbatches[microbatch], device_, step.predicting);
  }
  return deal;
}

void Dealer::balance(const std::vector<LiveSet>& sets, Deal& deal) const {
  const auto parts = static_cast<int>(std::ranges::count_if(deal.microbatches, &Portion::count));
  if (parts < 2) return;
  std::vector<double> work(deal.whole.count);
  for (const LiveSet& set : sets) {
    const at::Tensor counts = set.marks.sum(1);
    for (std::int64_t row = 0; row < deal.whole.count; ++row)
      work[row] += set.work * static_cast<double>(counts.const_data_ptr<std::int64_t>()[row]);
  }
  const std::vector<std::vector<std::int64_t>> hands = deal_by_work(work, parts, most_rows_);
  for (int part = 0; part < parts; ++part) {
    deal.microbatches[part].count = std::ssize(hands[part]);
    deal.microbatches[part].numbers = at::tensor(hands[part]);
    deal.microbatches[part].numbers_on_device = upload(deal.microbatches[part].numbers, device_);
  }
}

void find_live_sets(Executor& executor, Portion& portion, c10::Device device, bool all) {
  for (const LiveSet& set : executor.survey(portion)) {
    const std::size_t size = std::max<std::size_t>(portion.variables.size(), set.variable + 1);
    portion.variables.resize(size);
    portion.places.resize(size);
    portion.places_on_host.resize(size);
    const at::Tensor places = (all ? at::ones_like(set.marks) : set.marks).flatten().nonzero().flatten();
    portion.places_on_host[set.variable] = places;
    portion.places[set.variable] = upload(places, device);
    portion.variables[set.variable] = places.numel();
  }
}

std::vector<std::int64_t> lengths_in(const std::vector<Input>& inputs, const std::vector<at::Tensor>& batch) {
  std::vector<std::int64_t> lengths(lengths_of(inputs).size());
  for (std::size_t input = 0; input < inputs.size(); ++input)
    inputs[input].make_room(batch[input].sizes().slice(1), lengths);
  return lengths;
}

}  // namespace baton
