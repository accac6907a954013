#include "runtime/io/data/records.h"

#include <fmt/format.h>

#include "runtime/base/file/shared_copy.h"
#include "runtime/io/data/folders.h"
#include "runtime/io/data/record_readers.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

enum class Format : std::uint8_t { none, json_lines, parquet, arrow };

Format format_of(const fs::path& path) {
  static const std::map<std::string, Format> formats = {{".jsonl", Format::json_lines},
                                                        {".ndjson", Format::json_lines},
                                                        {".json", Format::json_lines},
                                                        {".parquet", Format::parquet},
                                                        {".arrow", Format::arrow}};
  const auto found = formats.find(lower_case_extension(path));
  return found == formats.end() ? Format::none : found->second;
}

struct Store {
  Store(const std::vector<fs::path>& files, const std::string& encoding)
      : copy(files, encoding, [&](const Descriptor& file) {
          RecordWriter writer(file);
          for (const fs::path& path : files) {
            if (format_of(path) == Format::json_lines) read_json_lines(path, encoding, writer);
            if (format_of(path) == Format::parquet) read_parquet(path, writer);
            if (format_of(path) == Format::arrow) read_arrow(path, writer);
          }
          writer.finish();
        }) {
    const std::string_view bytes = copy.bytes();
    const std::int64_t start = *at<std::int64_t>(std::ssize(bytes) - std::int64_t{sizeof(std::int64_t)});
    description = Json::from_msgpack(bytes.substr(start), /*strict=*/false);
  }

  template <typename Item>
  const Item* at(std::int64_t offset) const {
    return reinterpret_cast<const Item*>(copy.bytes().data() + offset);
  }

  SharedCopy copy;
  Json description;
};

class FieldArray final : public Array {
 public:
  FieldArray(std::shared_ptr<const Store> store, const Json& field)
      : store_(std::move(store)),
        starts_(store_->at<std::int64_t>(field["starts"])),
        element_(static_cast<c10::ScalarType>(field["type"].get<int>())),
        longest_(field["longest"].get<std::vector<std::int64_t>>()),
        is_ragged_(field["ragged"]),
        checksum_(field["checksum"]) {}

  std::int64_t samples() const override { return store_->description["rows"]; }

  TensorType type() const override {
    TensorType type = TensorType::fixed(from_torch(element_).value(), longest_);
    type.shape.insert(type.shape.begin(), kSampleCount);
    return type;
  }

  bool is_ragged() const override { return is_ragged_; }

  std::vector<std::int64_t> sizes_of(std::int64_t sample) const override {
    const auto* sizes = store_->at<std::int64_t>(starts_[sample]) + 1;
    return {sizes, sizes + longest_.size()};
  }

  std::string place_of(std::int64_t sample) const override {
    return record_place(store_->description["files"], sample,
                        store_->at<std::int64_t>(store_->description["numbers"])[sample]);
  }

  at::Tensor gather(IndexSpan samples) const override {
    std::vector<std::int64_t> sizes(longest_.size());
    for (const std::int64_t sample : samples)
      std::ranges::transform(sizes, sizes_of(sample), sizes.begin(), std::ranges::max);
    sizes.insert(sizes.begin(), std::ssize(samples));
    const at::Tensor batch = at::zeros(sizes, element_);
    for (std::int64_t place = 0; place < std::ssize(samples); ++place) {
      const std::int64_t start = starts_[samples[place]];
      const at::Tensor cell = at::from_blob(
          const_cast<std::int64_t*>(store_->at<std::int64_t>(start) + 1 + longest_.size()),
          sizes_of(samples[place]), static_cast<c10::ScalarType>(store_->at<CellHeader>(start)->type));
      corner_of(batch[place], cell.sizes()).copy_(cell);
    }
    return batch;
  }

  std::uint64_t checksum() const override { return checksum_; }

  bool is_slow() const override { return std::ssize(store_->copy.bytes()) > kSurelyCachedBytes; }

 private:
  std::shared_ptr<const Store> store_;
  const std::int64_t* starts_;
  c10::ScalarType element_;
  std::vector<std::int64_t> longest_;
  bool is_ragged_;
  std::uint64_t checksum_;
};

}  // namespace

bool names_records(const fs::path& path) { return format_of(path) != Format::none; }

Source open_records(const std::vector<fs::path>& files, const std::string& encoding) {
  for (const fs::path& path : files) {
    if (format_of(path) == format_of(files[0])) continue;
    throw UserError(fmt::format("{} and {} are of different kinds", files[0].string(), path.string()),
                    kOneDataSet);
  }
  const auto store = std::make_shared<const Store>(files, encoding);
  if (store->description["rows"] == 0)
    throw UserError(fmt::format("{} holds no records", files[0].string()),
                    "write one record for each example");
  Source source;
  for (const auto& [name, field] : store->description["fields"].items()) {
    const Json& fault = field["fault"];
    if (fault.empty()) {
      source.arrays[name] = std::make_shared<FieldArray>(store, field);
      continue;
    }
    const UserError error(fault[0].get<std::string>(), fault[1].get<std::string>());
    source.unusable.emplace(name, error);
    if (field["text"] == true && (!source.untokenized || name == "text")) source.untokenized = error;
  }
  return source;
}

}  // namespace baton
