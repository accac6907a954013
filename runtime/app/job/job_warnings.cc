#include "runtime/app/job/job_warnings.h"

#include <fmt/format.h>

#include "runtime/base/names/names.h"

namespace baton {
namespace {

using Lines = std::vector<std::string>;

void add_missed_names(const Program& program, std::string_view flag, const Lines& patterns, Lines& lines) {
  Lines unmatched;
  for (const Weight& weight : program.weights) {
    if (weight.role == WeightRole::trained &&
        std::ranges::none_of(patterns, std::bind_front(&Weight::matches, &weight)))
      unmatched.push_back(weight.name);
  }
  for (const std::string& pattern : patterns) {
    if (const auto miss = miss_by_letter_case(flag, pattern, unmatched)) lines.push_back(*miss);
  }
}

/// Such as larger images for the last epochs or for the test, which the user has asked for.
void add_other_preparation(const Job& job, Lines& lines) {
  const Settings own = preparation_of(job.data);
  for (const auto& [name, value] : job.given->preparation()) {
    if (!name.starts_with("--") || !own.contains(name) || own.at(name) == value) continue;
    lines.push_back(fmt::format("when {} was trained, {}", job.options.init_from.back(),
                                difference(name, value, own.at(name))));
  }
}

}  // namespace

Lines warnings_about(const Job& job) {
  Lines lines = job.data.warnings();
  if (job.validation_data) std::ranges::copy(job.validation_data->warnings(), std::back_inserter(lines));
  if (job.given) {
    std::ranges::copy(job.given->warnings(), std::back_inserter(lines));
    add_other_preparation(job, lines);
  }
  Lines groups;
  for (const std::string& group : job.options.groups) groups.push_back(parse_group(group).pattern);
  add_missed_names(job.program(), "--group", groups, lines);
  add_missed_names(job.program(), "--no-decay", job.options.no_decay, lines);
  return lines;
}

}  // namespace baton
