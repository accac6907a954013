#pragma once

#include <ATen/ATen.h>

#include <map>
#include <memory>
#include <vector>

#include "runtime/engine/gpu/flash_layout.h"
#include "runtime/program/types.h"

namespace baton {

/// How the tokens of a live set, up to the end of the sequence chunk at hand, are dealt out.
struct TokenParts {
  /// This rank's, in each chunk.
  std::vector<std::int64_t> counts;
  /// The most that a rank has in all those chunks.
  std::int64_t most = 0;
  /// For each token, its row where each rank has `most` rows. On the rank's device.
  at::Tensor order;
};

/// What the chunks of some sequences leave for each other: by a collective's label, a tensor for each chunk.
struct KeptChunks {
  std::map<std::int64_t, std::vector<at::Tensor>> values;
  std::map<std::int64_t, std::vector<at::Tensor>> gradients;
};

/// The samples of a batch that one call runs on.
struct Microbatch {
  std::int64_t first = 0;
  std::int64_t count = 0;
  /// Where the samples were assigned by their work: their numbers, in place of those from `first` on.
  at::Tensor numbers;
  at::Tensor numbers_on_device;
  /// The lengths, the counts of the live sets, and then the routed tokens of each layer of experts, which
  /// only the forward pass finds. Without them, each is at its most.
  mutable std::vector<std::int64_t> variables;
  /// By variable: the places of the live sets, on the rank's device.
  std::vector<at::Tensor> places;
  std::vector<at::Tensor> places_on_host;
  /// For the sets without shared prefixes' repeats: where in the set each token's first copy is.
  std::vector<at::Tensor> first_copies;
  /// By their numbers. The first call of flash attention that needs one finds it.
  mutable std::map<std::int64_t, FlashLayout> flash_layouts;
  /// Its part of the sequences.
  int context_rank = 0;
  int chunk = 0;
  bool is_last_chunk = true;
  /// By variable.
  std::map<int, TokenParts> parts;
  /// Null without sequence chunks, and after the micro-batch's last call.
  std::shared_ptr<KeptChunks> kept;

  /// What follows the sum over all tokens counts once, in a part that has seen them all.
  bool reports() const { return context_rank == 0 && is_last_chunk; }
  Extent extent() const { return {count, variables}; }
  void count_routed_tokens(int variable, std::int64_t routed) const {
    if (variable >= std::ssize(variables)) variables.resize(variable + 1);
    variables[variable] = routed;
  }

  /// Its part of a tensor whose `axis` has one entry for each sample of the batch.
  at::Tensor of(const at::Tensor& whole, std::int64_t axis = 0) const {
    return numbers.defined() ? whole.index_select(axis, whole.is_cpu() ? numbers : numbers_on_device)
                             : whole.narrow(axis, first, count);
  }
  at::Tensor sample_numbers() const {
    return numbers.defined() ? numbers : at::arange(first, first + count, at::kLong);
  }
};

/// What a `live` instruction has found.
struct LiveSet {
  int variable = 0;
  /// On the host. The samples are the last axis but one.
  at::Tensor marks;
  /// Undefined unless shared prefixes count once.
  at::Tensor first_copies;
  double work = 0;
  bool is_of_tokens = false;
  /// Undefined unless the sequences are cut: each token's part.
  at::Tensor owners;
  /// It has the tokens of all parts so far.
  bool is_joined = false;
};

}  // namespace baton
