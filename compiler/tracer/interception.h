#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <optional>
#include <set>

#include "compiler/tracer/call.h"

// Some calls must be caught before ATen decomposes them into what is best on a CPU.
namespace baton::tracing {

struct RandomRequest {
  /// As in `baton.random`.
  std::string distribution;
  double probability = 0;
  std::vector<std::int64_t> sizes;
  c10::ScalarType dtype = c10::kFloat;
  /// Where defined, a tensor of these sizes that keeps its samples in the same way.
  at::Tensor like;
};

using RandomSource = std::function<at::Tensor(const RandomRequest&)>;

/// While it lives, this thread's random operators take their numbers from `source`.
class Interception {
 public:
  /// Is offered the other calls that a table of replacements names.
  using Handler = std::function<std::optional<Stack>(Call&)>;

  /// Is asked about each call that `--precision` would downcast.
  using StaysFloat32 = std::function<bool(const Call&)>;

  Interception(RandomSource source, Handler handler, StaysFloat32 stays_float32);
  Interception(const Interception&) = delete;
  ~Interception();

  /// Only while one lives.
  static const Interception& current();
  at::Tensor draw(const RandomRequest& request) const { return source_(request); }
  std::optional<Stack> handle(Call& call) const { return handler_(call); }
  bool stays_float32(const Call& call) const { return stays_float32_(call); }

 private:
  RandomSource source_;
  Handler handler_;
  StaysFloat32 stays_float32_;
  const Interception* outer_;
  c10::impl::IncludeDispatchKeyGuard key_{c10::DispatchKey::PreDispatch};
};

/// Gives the call's results, or nothing to let ATen go on with the call, which it may have changed.
using Replacement = std::optional<Stack> (*)(Call& call);
/// By the operator's name with its overload.
using Replacements = std::map<std::string, Replacement>;

const Replacements& random_replacements();
/// They give attention, normalisation and the like the one form that they have on every device.
const Replacements& portable_replacements();
/// The part of those that shows the samples to be kept apart.
const Replacements& sample_replacements();
/// The part of those that keeps a recurrent layer in one piece where the lengths vary.
const Replacements& recurrent_replacements();

std::optional<Stack> replace(const Replacements& replacements, Call& call);

/// Those whose derivative jumps where the first argument crosses a bound, or two of its elements tie.
const std::set<std::string>& kinked_operators();

/// For a call of `scaled_dot_product_attention` with dropout.
at::Tensor dropping_attention(const Call& call);

}  // namespace baton::tracing
