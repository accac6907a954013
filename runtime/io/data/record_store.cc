#include "runtime/io/data/record_store.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace baton {
namespace {

constexpr std::size_t kMostFields = 4096;
constexpr std::size_t kBytesAtOnce = 1 << 20;
constexpr const char* kStoreName = "the copy of the records in the temporary folder (TMPDIR)";

}  // namespace

std::string record_place(const nlohmann::json& files, std::int64_t sample, std::int64_t number) {
  const auto file =
      std::find_if(files.rbegin(), files.rend(), [&](const auto& each) { return each["first"] <= sample; });
  return fmt::format("{} {} of {}", file->at("unit").get<std::string>(), number,
                     file->at("path").get<std::string>());
}

std::string RecordWriter::place_of(std::int64_t sample) const {
  return record_place(files_, sample, numbers_[sample]);
}

void RecordWriter::begin_file(const std::filesystem::path& path, const std::string& unit) {
  files_.push_back({{"path", path.string()}, {"unit", unit}, {"first", numbers_.size()}});
}

void RecordWriter::begin_record(std::int64_t number) { numbers_.push_back(number); }

std::int64_t RecordWriter::append(const void* bytes, std::size_t count) {
  const std::size_t filler = -count % sizeof(std::int64_t);
  if (count > 0) unwritten_.append(static_cast<const char*>(bytes), count).append(filler, '\0');
  if (unwritten_.size() >= kBytesAtOnce) file_.write(std::exchange(unwritten_, {}), kStoreName);
  return std::exchange(size_, size_ + count + filler);
}

void RecordWriter::note_gap(const std::string& name, Field& field, std::int64_t samples) {
  if (!field.fault.empty() || std::ssize(field.starts) >= samples) return;
  field.fault = {fmt::format("{} has no '{}'", place_of(std::ssize(field.starts)), name),
                 "give every record each field that the model takes, or leave that record out"};
}

void RecordWriter::note_fault(const std::string& name, Field& field, const Cell& cell) {
  const auto fail = [&](std::string_view what, const char* help) {
    field.fault = {fmt::format("'{}' in {} {}", name, place_of(std::ssize(numbers_) - 1), what), help};
  };
  if (cell.fault == Cell::Fault::text) {
    field.holds_text = true;
    fail("is text, but a model takes numbers",
         "tokenize it first, as in dataset.map(lambda row: "
         "tokenizer(row['text'])).to_parquet('rows.parquet'); "
         "class names become numbers with dataset.class_encode_column");
  } else if (cell.fault == Cell::Fault::uneven) {
    fail("holds lists that differ in length", "pad the inner lists of each record to one length");
  } else if (cell.fault == Cell::Fault::other) {
    fail("holds something else than numbers", "store a number, or lists of numbers without nulls");
  } else if (cell.numbers.numel() == 0) {
    fail("is empty", "leave that record out");
  } else if (!field.starts.empty() && cell.numbers.dim() != std::ssize(field.longest)) {
    fail(fmt::format("has {} levels of lists, and those before it have {}", cell.numbers.dim(),
                     field.longest.size()),
         "store it alike in all records");
  }
}

void RecordWriter::add(const std::string& name, const Cell& cell) {
  if (cell.fault == Cell::Fault::missing) return;
  Field& field = fields_[name];
  if (fields_.size() > kMostFields) {
    throw UserError(fmt::format("by {}, the records have more than {} fields",
                                place_of(std::ssize(numbers_) - 1), kMostFields),
                    "keep only those that the model takes");
  }
  note_gap(name, field, std::ssize(numbers_) - 1);
  if (field.fault.empty()) note_fault(name, field, cell);
  // A table may have two columns of one name.
  if (!field.fault.empty() || field.starts.size() == numbers_.size()) return;
  const at::Tensor& numbers = cell.numbers;
  if (field.starts.empty()) field.longest = numbers.sizes().vec();
  field.is_ragged = field.is_ragged || !numbers.sizes().equals(field.longest);
  std::ranges::transform(field.longest, numbers.sizes(), field.longest.begin(), std::ranges::max);
  field.type = c10::promoteTypes(field.type, numbers.scalar_type());
  field.checksum = XXH3_64bits_withSeed(numbers.const_data_ptr(), numbers.nbytes(), field.checksum);
  const CellHeader header{static_cast<std::int64_t>(numbers.scalar_type())};
  field.starts.push_back(append(&header, sizeof header));
  append(numbers.sizes().data(), numbers.dim() * sizeof(std::int64_t));
  append(numbers.const_data_ptr(), numbers.nbytes());
}

void RecordWriter::finish() {
  const auto append_all = [&](std::span<const std::int64_t> list) {
    const std::int64_t start = size_;
    file_.write(std::exchange(unwritten_, {}), kStoreName);
    file_.write({reinterpret_cast<const char*>(list.data()), list.size_bytes()}, kStoreName);
    size_ += static_cast<std::int64_t>(list.size_bytes());
    return start;
  };
  nlohmann::json description = {
      {"rows", numbers_.size()}, {"files", files_}, {"numbers", append_all(numbers_)}};
  description["fields"] = nlohmann::json::object();
  for (auto& [name, field] : fields_) {
    note_gap(name, field, std::ssize(numbers_));
    description["fields"][name] = {{"starts", append_all(field.starts)},
                                   {"type", static_cast<int>(field.type)},
                                   {"longest", field.longest},
                                   {"ragged", field.is_ragged},
                                   {"checksum", field.checksum},
                                   {"text", field.holds_text},
                                   {"fault", field.fault}};
  }
  // Unlike JSON's text, this takes names that are no UTF-8.
  const std::vector<std::uint8_t> packed = nlohmann::json::to_msgpack(description);
  const std::int64_t start = append(packed.data(), packed.size());
  append_all({&start, 1});
}

}  // namespace baton
