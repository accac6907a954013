#include "runtime/engine/step/assignment.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "runtime/engine/gpu/emulation.h"
#include "runtime/engine/gpu/transfers.h"
#include "runtime/engine/step/prefix_groups.h"

namespace baton {
namespace {

bool is_packed(const TensorType& type) {
  return std::ranges::count(product_of(type.shape).variables(), Factor::Kind::count, &Factor::kind) > 0;
}

/// Assigning by work never gives a micro-batch more live tokens than the plan's samples could have. So more
/// samples fit wherever little else is kept for each.
std::int64_t most_samples_of(const Program& program) {
  constexpr std::int64_t kPackedPerOtherByte = 32;
  if (!program.assigns_by_work()) return 0;
  const std::int64_t planned = program.samples_of(0, program.batch_size).count;
  std::int64_t packed = 0;
  std::int64_t other = 1;
  for (const Slot& slot : program.slots) {
    if (!slot.whole_batch && slot.type.has_samples())
      (is_packed(slot.type) ? packed : other) += slot.type.bytes(planned);
  }
  return planned * std::clamp<std::int64_t>(packed / (kPackedPerOtherByte * other), 1, 2);
}

std::int64_t tokens_in(const Program& program, const Assignment& assignment,
                       const std::vector<LiveSet>& sets) {
  std::int64_t most = 0;
  for (const LiveSet& set : sets) {
    if (set.is_of_tokens) most = std::max(most, set.marks.sum().item<std::int64_t>());
  }
  if (most > 0) return most;
  for (const Input& input : program.inputs) {
    if (input.holds_tokens()) most = std::max(most, input.type.elements(assignment.whole.extent()));
  }
  return most;
}

/// `owners` are the parts of the tokens up to the end of the micro-batch's chunk.
TokenParts parts_of(const at::Tensor& owners, const Microbatch& microbatch, int ranks, c10::Device device) {
  const std::span all(owners.const_data_ptr<std::int64_t>(), owners.numel());
  std::vector<std::int64_t> counts(static_cast<std::size_t>(microbatch.chunk + 1) * ranks);
  for (const std::int64_t part : all) ++counts.at(part);
  TokenParts parts;
  // A rank's chunks follow one another in its rows.
  std::vector<std::int64_t> next_row(counts.size());
  for (std::size_t part = 0; part < counts.size(); ++part) {
    if (std::cmp_greater_equal(part, ranks)) next_row[part] = next_row[part - ranks] + counts[part - ranks];
    parts.most = std::max(parts.most, next_row[part] + counts[part]);
    if (std::cmp_equal(part % ranks, microbatch.context_rank)) parts.counts.push_back(counts[part]);
  }
  std::vector<std::int64_t> order;
  order.reserve(all.size());
  for (const std::int64_t part : all) order.push_back((part % ranks * parts.most) + next_row[part]++);
  parts.order = upload(at::tensor(order, at::kLong), device);
  return parts;
}

}  // namespace

std::vector<std::vector<std::int64_t>> assign_by_work(std::span<const double> work, int parts,
                                                      std::int64_t most) {
  std::vector<std::int64_t> order(work.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t sample) { return work[sample]; });
  std::vector<std::vector<std::int64_t>> hands(parts);
  // The work, the samples and the number of each part that has room.
  std::set<std::tuple<double, std::int64_t, int>> open;
  for (int part = 0; part < parts; ++part) open.emplace(0, 0, part);
  for (const std::int64_t sample : order) {
    const auto [sum, samples, part] = open.extract(open.begin()).value();
    hands[part].push_back(sample);
    if (samples + 1 < most) open.emplace(sum + work[sample], samples + 1, part);
  }
  for (std::vector<std::int64_t>& hand : hands) std::ranges::sort(hand);
  return hands;
}

Assigner::Assigner(const Program& program, int rank, c10::Device device)
    : program_(program), device_(device), most_samples_(most_samples_of(program)) {
  std::set<int> own;
  for (const Action& action : program.ranks.at(rank).actions) {
    if (action.microbatch >= 0) own.insert(action.microbatch);
  }
  own_microbatches_.assign(own.begin(), own.end());
}

Assignment Assigner::assign(const Step& step, Executor& executor) const {
  const OnHost on_host;
  Assignment assignment{.whole = {.count = step.samples, .variables = step.lengths}};
  if (step.lengths.empty()) {
    for (const Factor& length : lengths_of(program_.inputs))
      assignment.whole.variables.push_back(length.at(0));
  }
  std::shared_ptr<KeptChunks> kept;
  for (int microbatch = 0; microbatch < program_.microbatches; ++microbatch) {
    const auto [first, count] = program_.samples_of(microbatch, step.samples);
    const int part = microbatch % program_.sequence_parts();
    const int chunk = part / program_.context_parallel;
    if (part == 0 && program_.sequence_chunks > 1) kept = std::make_shared<KeptChunks>();
    assignment.microbatches.push_back(
        {.first = first,
         .count = count,
         .variables = assignment.whole.variables,
         .context_rank = part % program_.context_parallel,
         .chunk = chunk,
         .is_last_chunk = chunk + 1 == program_.sequence_chunks,
         .kept = std::ranges::binary_search(own_microbatches_, microbatch) ? kept : nullptr});
  }
  const std::vector<LiveSet> sets =
      program_.token_finder ? executor.find_tokens(assignment.whole) : std::vector<LiveSet>();
  assignment.tokens = step.tokens ? *step.tokens : tokens_in(program_, assignment, sets);
  if (!program_.token_finder) return assignment;
  if (most_samples_ > 0 && !step.predicting) balance(sets, assignment);
  for (const int microbatch : own_microbatches_) {
    if (assignment.microbatches[microbatch].count > 0)
      find_live_sets(executor, assignment.microbatches[microbatch], device_, step.predicting,
                     program_.context_parallel);
  }
  return assignment;
}

void Assigner::balance(const std::vector<LiveSet>& sets, Assignment& assignment) const {
  const auto parts = static_cast<int>(std::ranges::count_if(assignment.microbatches, &Microbatch::count)) /
                     program_.sequence_parts();
  if (parts < 2) return;
  std::vector<double> work(assignment.whole.count);
  for (const LiveSet& set : sets) {
    const at::Tensor counts = set.marks.sum(-1).view({-1, assignment.whole.count}).sum(0);
    for (std::int64_t sample = 0; sample < assignment.whole.count; ++sample)
      work[sample] += set.work * static_cast<double>(counts.const_data_ptr<std::int64_t>()[sample]);
  }
  const auto shared = std::ranges::max_element(
      sets, {}, [](const LiveSet& set) { return set.first_copies.defined() ? set.work : 0; });
  const std::int64_t planned = program_.samples_of(0, program_.batch_size).count;
  const bool has_prefixes =
      shared->first_copies.defined() && shared->first_copies.size(0) == assignment.whole.count;
  const std::vector<std::vector<std::int64_t>> hands =
      has_prefixes ? assign_by_prefix(*shared, parts, planned) : assign_by_work(work, parts, most_samples_);
  for (int index = 0; index < parts * program_.sequence_parts(); ++index) {
    const std::vector<std::int64_t>& hand = hands[index / program_.sequence_parts()];
    Microbatch& microbatch = assignment.microbatches[index];
    microbatch.count = std::ssize(hand);
    microbatch.numbers = at::tensor(hand);
    microbatch.numbers_on_device = upload(microbatch.numbers, device_);
  }
}

void find_live_sets(Executor& executor, Microbatch& microbatch, c10::Device device, bool all,
                    int context_parallel) {
  for (const LiveSet& set : executor.find_tokens(microbatch)) {
    const std::size_t size = std::max<std::size_t>(microbatch.variables.size(), set.variable + 1);
    microbatch.variables.resize(size);
    microbatch.places.resize(size);
    microbatch.places_on_host.resize(size);
    microbatch.first_copies.resize(size);
    at::Tensor marks = (all ? at::ones_like(set.marks) : set.marks).flatten();
    if (set.first_copies.defined()) {
      const at::Tensor copies = set.first_copies.flatten();
      marks = at::zeros_like(marks).index_fill_(0, copies.masked_select(marks), true);
      microbatch.first_copies[set.variable] = upload(marks.cumsum(0).sub_(1).index_select(0, copies), device);
    }
    if (set.owners.defined()) {
      const at::Tensor owners = set.owners.flatten();
      const int first_part = microbatch.chunk * context_parallel;
      marks = marks & owners.lt(first_part + context_parallel);
      if (!set.is_joined) {
        microbatch.parts[set.variable] =
            parts_of(owners.masked_select(marks), microbatch, context_parallel, device);
        marks = marks & owners.eq(first_part + microbatch.context_rank);
      }
    }
    const at::Tensor places = marks.nonzero().flatten();
    microbatch.places_on_host[set.variable] = places;
    microbatch.places[set.variable] = upload(places, device);
    microbatch.variables[set.variable] = places.numel();
  }
}

std::vector<std::int64_t> lengths_in(const std::vector<Input>& inputs, const std::vector<at::Tensor>& batch) {
  std::vector<std::int64_t> lengths(lengths_of(inputs).size());
  for (std::size_t input = 0; input < inputs.size(); ++input)
    inputs[input].make_room(batch[input].sizes().slice(1), lengths);
  return lengths;
}

}  // namespace baton
