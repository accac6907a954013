#include "passes/plan/choices.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

/// More chunks than this send more than they save. The user may still ask for them.
constexpr int most_chosen_chunks = 4;

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

int chunks_for_cuts(const PlanRequest& request) {
  return (static_cast<int>(request.cuts.size()) / request.stages) + 1;
}

void require_positive(std::int64_t value, std::string_view flag) {
  if (value >= 1) return;
  throw UserError(fmt::format("{} is {}, but must be at least 1", flag, value),
                  fmt::format("pass {} 1 or more", flag));
}

void require_places(const PlanRequest& request, int chunks_per_stage, int places) {
  const std::int64_t chunks = std::int64_t{request.stages} * chunks_per_stage;
  if (chunks <= places + 1) return;
  const std::string wanted = counted(request.stages, "stage") +
                             (chunks_per_stage == 1 ? "" : " of " + counted(chunks_per_stage, "chunk"));
  const int most_stages = (places + 1) / chunks_per_stage;
  std::string help = most_stages >= 1 ? fmt::format("pass --stages {} or fewer", most_stages) : "";
  if (chunks_per_stage > 1) {
    help += help.empty() ? "pass " : ", or ";
    if (request.chunks_per_stage) {
      help += "a smaller --chunks";
    } else {
      help += chunks_per_stage == chunks_for_cuts(request) ? "fewer cuts in --split-at" : "--schedule auto";
    }
  }
  throw UserError(
      fmt::format("cannot cut the model into {}: it has only {} to cut", wanted, counted(places, "place")),
      help);
}

std::vector<int> chunks_between(const PlanRequest& request, const NamedSchedule& schedule, int least,
                                int places) {
  const bool settled = request.chunks_per_stage || !request.cuts.empty() || request.stages == 1;
  const int most =
      std::min({settled ? least : most_chosen_chunks, schedule.most_chunks, (places + 1) / request.stages});
  std::vector<int> choices;
  for (int chunks_per_stage = std::max(least, schedule.least_chunks); chunks_per_stage <= most;
       ++chunks_per_stage)
    choices.push_back(chunks_per_stage);
  return choices;
}

}  // namespace

void check_layout(const PlanRequest& request, int places) {
  require_positive(request.stages, "--stages");
  require_positive(request.chunks_per_stage.value_or(1), "--chunks");
  if (least_chunks(request) < chunks_for_cuts(request)) {
    throw UserError(
        fmt::format("--split-at makes {} chunks, but {} with {} each can hold only {}",
                    request.cuts.size() + 1, counted(request.stages, "stage"),
                    counted(least_chunks(request), "chunk"), request.stages * least_chunks(request)),
        fmt::format("pass --chunks {}, raise --stages, or name fewer cuts", chunks_for_cuts(request)));
  }
  require_places(request, least_chunks(request), places);
  if (request.sequence_chunks > 1 && least_chunks(request) > 1)
    throw UserError("--sequence-chunks needs one chunk of the model on each stage",
                    "leave out --chunks, or name fewer cuts in --split-at");
}

std::vector<int> microbatch_choices(const PlanRequest& request) {
  require_positive(request.samples, "--batch-size");
  if (request.microbatches) {
    require_positive(*request.microbatches, "--microbatches");
    if (*request.microbatches > request.samples) {
      throw UserError(
          fmt::format("cannot make {} micro-batches from {}", *request.microbatches,
                      counted(request.samples, "sample")),
          fmt::format("pass --microbatches {} or fewer, or a larger --batch-size", request.samples));
    }
    return {*request.microbatches};
  }
  // Divisors of the samples, thinned out where they are dense and filled in where they are sparse.
  const auto most = static_cast<int>(std::min<std::int64_t>(request.most_microbatches, request.samples));
  std::vector<int> choices = {1};
  for (int count = 2; count <= most; ++count) {
    const double ratio = static_cast<double>(count) / choices.back();
    const bool even = request.samples % count == 0;
    if (count == most || ratio >= 2 || (even && (ratio >= 1.2 || count % std::max(request.stages, 2) == 0))) {
      choices.push_back(count);
    }
  }
  return choices;
}

int least_chunks(const PlanRequest& request) {
  return request.chunks_per_stage.value_or(chunks_for_cuts(request));
}

std::vector<int> chunk_choices(const PlanRequest& request, const NamedSchedule& schedule, int places) {
  if (request.sequence_chunks > 1 && schedule.order_of_runs == nullptr)
    throw UserError(fmt::format("the schedule {} cannot go with --sequence-chunks", schedule.name),
                    "pass --schedule auto, gpipe, 1f1b, zb-h1 or zb-h2");
  const std::string takes = fmt::format("the schedule {} takes {}{} on each stage", schedule.name,
                                        schedule.least_chunks == schedule.most_chunks ? "" : "at least ",
                                        counted(schedule.least_chunks, "chunk"));
  if (request.chunks_per_stage && (*request.chunks_per_stage < schedule.least_chunks ||
                                   *request.chunks_per_stage > schedule.most_chunks)) {
    throw UserError(fmt::format("{}, but --chunks is {}", takes, *request.chunks_per_stage),
                    "leave out --chunks, or pass --schedule auto");
  }
  const int least = std::max(least_chunks(request), schedule.least_chunks);
  if (least > schedule.most_chunks) {
    const std::size_t chunks = request.cuts.size() + 1;
    throw UserError(fmt::format("{}, but --split-at makes {} chunks for {}", takes, chunks,
                                counted(request.stages, "stage")),
                    fmt::format("pass --stages {} or --schedule auto, or name fewer cuts",
                                (chunks + schedule.most_chunks - 1) / schedule.most_chunks));
  }
  require_places(request, least, places);
  return chunks_between(request, schedule, least, places);
}

std::vector<int> automatic_chunk_choices(const PlanRequest& request, const NamedSchedule& schedule,
                                         int places) {
  if (request.sequence_chunks > 1 && schedule.order_of_runs == nullptr) return {};
  return chunks_between(request, schedule, least_chunks(request), places);
}

}  // namespace baton
