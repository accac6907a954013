#include "runtime/io/report/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <tuple>

#include "runtime/base/file/atomic_file.h"

namespace baton {
namespace {

using nlohmann::json;

constexpr std::int64_t kMostSpans = 100'000;
constexpr std::int64_t kMostSteps = 100;
constexpr std::size_t kBytesBetweenWrites = 1 << 20;
// In the order of Phase.
constexpr std::array<const char*, 4> kPhaseNames = {"prepare", "forward", "backward", "weight"};

/// For each send and receive of a rank, how many it has before it in that direction with that peer.
std::vector<int> message_ordinals(const RankProgram& rank) {
  std::map<std::pair<Action::Kind, int>, int> counts;
  std::vector<int> ordinals;
  ordinals.reserve(rank.actions.size());
  for (const Action& action : rank.actions) ordinals.push_back(counts[{action.kind, action.peer}]++);
  return ordinals;
}

json describe(const Program& program, const Action& action) {
  if (action.kind == Action::Kind::update) return {{"name", "update"}, {"cat", "update"}};
  if (action.kind == Action::Kind::all_reduce) {
    return {{"name", "all-reduce"}, {"cat", "all_reduce"}, {"args", {{"ranks", action.ranks}}}};
  }
  if (action.kind == Action::Kind::call) {
    const Function& function = program.functions[action.index];
    const char* phase = kPhaseNames.at(static_cast<std::size_t>(function.phase));
    return {{"name", function.name}, {"cat", phase}, {"args", {{"chunk", function.chunk}, {"phase", phase}}}};
  }
  const bool sends = action.kind == Action::Kind::send;
  return {{"name", fmt::format("{} rank {}", sends ? "send to" : "wait for", action.peer)},
          {"cat", sends ? "send" : "receive"},
          {"args", {{"peer", action.peer}, {"type", to_string(program.slots[action.index].type)}}}};
}

class TraceWriter {
 public:
  TraceWriter(const std::filesystem::path& path, const Program& program, std::int64_t origin)
      : file_(path), program_(program), origin_(origin) {}

  void add_rank(int rank, const std::vector<Span>& spans) {
    const RankProgram& own = program_.ranks[rank];
    const std::string label =
        fmt::format("rank {} (stage {}, replica {}{})", rank, own.stage, own.replica,
                    own.tensor_rank > 0 ? fmt::format(", tensor rank {}", own.tensor_rank) : "");
    add({{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", label}}}}, rank);
    const std::vector<int> ordinals = message_ordinals(own);
    for (const Span& span : spans) {
      const Action& action = own.actions.at(span.action);
      json event = describe(program_, action);
      event.update({{"ph", "X"},
                    {"ts", microseconds(span.begin - origin_)},
                    {"dur", microseconds(span.end - span.begin)}});
      event["args"]["step"] = span.step;
      if (action.microbatch >= 0) event["args"]["microbatch"] = action.microbatch;
      add(std::move(event), rank);
      if (action.kind == Action::Kind::send || action.kind == Action::Kind::receive) {
        add_arrow_end(rank, action, ordinals[span.action], span);
      }
    }
  }

  void finish() {
    file_.append(text_ + "\n]}\n");
    file_.commit();
  }

 private:
  static double microseconds(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; }

  /// An arrow goes from just inside the start of the send to just inside the end of the wait.
  void add_arrow_end(int rank, const Action& action, int ordinal, const Span& span) {
    const bool sends = action.kind == Action::Kind::send;
    const std::tuple message(span.step, sends ? rank : action.peer, sends ? action.peer : rank, ordinal);
    const std::size_t id = arrows_.emplace(message, arrows_.size() + 1).first->second;
    const std::int64_t margin = std::min<std::int64_t>((span.end - span.begin) / 2, 10);
    json event = {{"name", "message"},
                  {"cat", "message"},
                  {"ph", sends ? "s" : "f"},
                  {"id", id},
                  {"ts", microseconds((sends ? span.begin + margin : span.end - margin) - origin_)}};
    if (!sends) event["bp"] = "e";
    add(std::move(event), rank);
  }

  void add(json event, int rank) {
    event.update({{"pid", rank}, {"tid", rank}});
    text_ += std::exchange(separator_, ",\n");
    text_ += event.dump(-1, ' ', false, json::error_handler_t::replace);
    if (text_.size() > kBytesBetweenWrites) file_.append(std::exchange(text_, {}));
  }

  AtomicFile file_;
  const Program& program_;
  std::int64_t origin_;
  std::string text_ = R"({"displayTimeUnit":"ms","traceEvents":[)";
  const char* separator_ = "\n";
  std::map<std::tuple<std::int64_t, int, int, int>, std::size_t> arrows_;
};

}  // namespace

std::int64_t most_traced_steps(const Program& program) {
  std::int64_t actions = 1;
  for (const RankProgram& rank : program.ranks) actions += std::ssize(rank.actions);
  return std::clamp<std::int64_t>(kMostSpans / actions, 1, kMostSteps);
}

void write_trace(const std::filesystem::path& path, const Program& program,
                 const std::vector<std::vector<Span>>& spans) {
  std::int64_t origin = std::numeric_limits<std::int64_t>::max();
  for (const std::vector<Span>& of_rank : spans) {
    for (const Span& span : of_rank) origin = std::min(origin, span.begin);
  }
  TraceWriter writer(path, program, origin);
  for (int rank = 0; rank < std::ssize(spans); ++rank) writer.add_rank(rank, spans[rank]);
  writer.finish();
}

}  // namespace baton
