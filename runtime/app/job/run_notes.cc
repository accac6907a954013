#include "runtime/app/job/run_notes.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <fstream>
#include <sstream>

#include "runtime/app/job/flag_table.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/atomic_file.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

std::string text_in(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

std::string seal_of(std::string_view text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

/// The last line shows which files a run wrote, and whether they were edited since.
std::string seal_line(std::string_view config, std::string_view classes) {
  return fmt::format("# Written by Baton: {} {}\n", seal_of(classes), seal_of(config));
}

bool is_sealed_in(const std::string& config, const fs::path& classes) {
  return fs::exists(classes) && config.find(": " + seal_of(text_in(classes))) != std::string::npos;
}

bool is_written_by_a_run(const std::string& config) {
  const std::size_t seal = config.rfind("# Written by Baton: ");
  return seal != std::string::npos && config.ends_with(seal_of(config.substr(0, seal)) + "\n");
}

}  // namespace

std::vector<fs::path> run_notes_in(const fs::path& out) {
  std::vector<fs::path> notes;
  for (const std::string prefix : {"", "baton."}) {
    const fs::path config = out / (prefix + "config.toml");
    const std::string text = text_in(config);
    if (!is_written_by_a_run(text)) continue;
    notes.push_back(config);
    for (const char* name : {"classes.txt", "baton.classes.txt"}) {
      if (is_sealed_in(text, out / name) && std::ranges::count(notes, out / name) == 0)
        notes.push_back(out / name);
    }
  }
  return notes;
}

void write_run_notes(const Job& job) {
  const fs::path& out = job.options.out;
  fs::path config_file = out / "config.toml";
  if (fs::exists(config_file) && !is_written_by_a_run(text_in(config_file))) {
    warn(fmt::format("{} is yours, so this run's flags go into baton.config.toml beside it",
                     config_file.string()));
    config_file = out / "baton.config.toml";
  }

  std::string classes;
  for (const std::string& name : job.data.classes()) classes += name + "\n";
  fs::path classes_file = out / "classes.txt";
  if (fs::exists(classes_file) && !is_sealed_in(text_in(config_file), classes_file))
    classes_file = out / "baton.classes.txt";
  if (classes.empty()) {
    fs::remove(classes_file);
  } else {
    write_text_file(classes_file, classes);
  }

  const std::string config =
      config_text(job.options) + "\n[compile]\n" + job.artifact.text(kConfigText).value_or("");
  write_text_file(config_file, config + seal_line(config, classes));
}

}  // namespace baton
