#include "driver/inspect/inspect.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "driver/inspect/columns.h"
#include "driver/inspect/page.h"
#include "driver/inspect/process_memory.h"
#include "driver/inspect/texts.h"
#include "driver/inspect/update_listing.h"
#include "passes/cost/json_file.h"
#include "passes/layout/amounts.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/atomic_file.h"
#include "runtime/program/artifact/artifact.h"

namespace baton {
namespace {

Summary summary_of(const Artifact& artifact, const std::filesystem::path& path) {
  const std::string text = artifact.text(kSummaryText).value_or("");
  try {
    return parse_summary(text);
  } catch (const std::exception& error) {
    throw UserError(fmt::format("cannot read the plan in {}: {}", path.string(), error.what()),
                    "compile the model again");
  }
}

void check_index(int index, std::int64_t count, std::string_view noun) {
  if (index >= 0 && index < count) return;
  throw UserError(fmt::format("there is no {} {}: the model has {}", noun, index, counted(count, noun)),
                  fmt::format("pass a number from 0 to {}", count - 1));
}

int terminal_width() {
  constexpr int kWithoutTerminal = 120;
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kWithoutTerminal;
}

nlohmann::json plan_json(const Summary& summary, const Program& program) {
  constexpr int kVersion = 2;
  nlohmann::json plan = summary_json(summary);
  plan["version"] = kVersion;
  plan["process_bytes"] = process_bytes(summary, program);
  return plan;
}

std::string view(const Artifact& artifact, const Summary& summary, const InspectOptions& options) {
  const Program& program = artifact.program();
  if (options.modules) {
    std::vector<Row> rows;
    rows.reserve(summary.modules.size());
    for (const std::string& module : summary.modules) rows.push_back({module});
    return in_columns(rows);
  }
  if (options.chunk) {
    check_index(*options.chunk, std::ssize(summary.chunks), has_chunks(summary) ? "chunk" : "stage");
    return artifact.text(chunk_text_name(*options.chunk)).value_or("");
  }
  if (options.rank) {
    check_index(*options.rank, std::ssize(program.ranks), "rank");
    return rank_text(program, *options.rank);
  }
  if (options.chart) return chart_text(summary, terminal_width());
  if (options.weights) return weights_text(summary, program);
  if (options.memory) return in_columns(memory_rows(summary));
  if (options.kernels) {
    const std::string listing = artifact.text(kKernelsText).value_or("");
    return listing.empty() ? "this artifact holds no generated kernels\n" : listing;
  }
  if (options.ptx && program.gpu_code.ptx.empty())
    throw UserError("the artifact has no kernels for GPUs", "compile with --device cuda");
  if (options.ptx) return program.gpu_code.ptx;
  if (options.update) return update_listing(artifact);
  if (options.json) return json_text(plan_json(summary, program)) + "\n";
  return plan_text(summary, program);
}

void write_page(const Artifact& artifact, const Summary& summary, const InspectOptions& options) {
  check_distinct(options.html, {options.artifact, options.trace});
  std::vector<std::string> listings;
  listings.reserve(summary.chunks.size());
  for (int chunk = 0; chunk < std::ssize(summary.chunks); ++chunk) {
    listings.push_back(artifact.text(chunk_text_name(chunk)).value_or(""));
  }
  std::optional<Timeline> measured;
  if (!options.trace.empty()) measured = measured_timeline(options.trace, summary, artifact.program());
  write_text_file(options.html, html_page(options.artifact.filename().string(), summary, artifact.program(),
                                          listings, measured));
  fmt::print("wrote {}\n", options.html.string());
}

}  // namespace

void inspect(const InspectOptions& options) {
  const Artifact artifact(options.artifact);
  const Summary summary = summary_of(artifact, options.artifact);
  if (options.html.empty()) {
    fmt::print("{}", view(artifact, summary, options));
  } else {
    write_page(artifact, summary, options);
  }
}

}  // namespace baton
