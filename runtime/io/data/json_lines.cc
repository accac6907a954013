#include <fmt/format.h>

#include "runtime/base/text/json.h"
#include "runtime/base/text/text_file.h"
#include "runtime/io/data/record_readers.h"

namespace baton {
namespace {

using Json = nlohmann::json;
using Fault = Cell::Fault;

constexpr int kDeepestNesting = 64;
constexpr std::size_t kLongestLineMib = 64;
constexpr const char* kOnePerLine = "write one JSON object on each line, as dataset.to_json does";

/// Flattens nested lists whose sizes are known from their first items.
struct Leaves {
  Fault collect(const Json& value, std::size_t depth) {
    if (value.is_string()) return Fault::text;
    if (value.is_object() || value.is_null()) return Fault::other;
    if (value.is_array() != (depth < sizes.size())) return Fault::uneven;
    if (value.is_array()) {
      Fault fault = std::ssize(value) == sizes[depth] ? Fault::none : Fault::uneven;
      for (auto item = value.begin(); item != value.end() && fault == Fault::none; ++item)
        fault = collect(*item, depth + 1);
      return fault;
    }
    has_reals = has_reals || value.is_number_float();
    has_integers = has_integers || value.is_number_integer();
    reals.push_back(value.get<float>());
    if (!has_reals)
      integers.push_back(value.is_boolean() ? static_cast<std::int64_t>(value.get<bool>())
                                            : value.get<std::int64_t>());
    return Fault::none;
  }

  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> integers;
  std::vector<float> reals;
  bool has_integers = false;
  bool has_reals = false;
};

Cell cell_of(const Json& value) {
  if (value.is_null()) return {.fault = Fault::missing};
  Leaves leaves;
  for (const Json* level = &value; level->is_array(); level = &level->front()) {
    leaves.sizes.push_back(std::ssize(*level));
    if (level->empty()) break;
  }
  if (const Fault fault = leaves.collect(value, 0); fault != Fault::none) return {.fault = fault};
  const at::Tensor flat = leaves.has_reals ? at::tensor(leaves.reals) : at::tensor(leaves.integers);
  return {.numbers =
              (leaves.has_reals || leaves.has_integers ? flat : flat.to(at::kBool)).view(leaves.sizes)};
}

Json parse_record(std::string_view line, const std::string& place) {
  try {
    Json record = parse_json(line, kDeepestNesting);
    if (!record.is_object())
      throw UserError(fmt::format("{} is a JSON {}, and no object", place, record.type_name()), kOnePerLine);
    return record;
  } catch (const BadJson& error) {
    throw UserError(fmt::format("{} is no JSON record: {}", place, error.what()), kOnePerLine);
  }
}

}  // namespace

void read_json_lines(const std::filesystem::path& path, const std::string& encoding, RecordWriter& writer) {
  const TextFile file(path, encoding);
  writer.begin_file(path, "line");
  const std::string help = std::string(kOnePerLine) + ", or keep records of this size in Parquet";
  file.read_lines(kLongestLineMib, help, [&](std::string_view line, std::int64_t number) {
    // Files that were joined have a mark each.
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
    if (line.find_first_not_of(" \t") == std::string_view::npos) return;
    const Json record = parse_record(line, fmt::format("line {} of {}", number, path.string()));
    writer.begin_record(number);
    for (const auto& [name, value] : record.items()) writer.add(name, cell_of(value));
  });
}

}  // namespace baton
