#include "runtime/io/safetensors/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"
#include "runtime/base/text/json.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using nlohmann::json;

constexpr std::uint64_t kLengthBytes = 8;
constexpr std::uint64_t kLongestHeader = 100'000'000;
constexpr int kDeepestHeader = 5;
constexpr std::size_t kMostAxes = 64;
constexpr const char* kHowToWrite = "write the file with safetensors.torch.save_file";

using TypeName = std::pair<std::string_view, c10::ScalarType>;
constexpr std::array<TypeName, 17> kTypeNames = {{{"F32", at::kFloat},
                                                  {"F64", at::kDouble},
                                                  {"F16", at::kHalf},
                                                  {"BF16", at::kBFloat16},
                                                  {"F8_E4M3", at::kFloat8_e4m3fn},
                                                  {"F8_E5M2", at::kFloat8_e5m2},
                                                  {"F8_E8M0", at::kFloat8_e8m0fnu},
                                                  {"I64", at::kLong},
                                                  {"I32", at::kInt},
                                                  {"I16", at::kShort},
                                                  {"I8", at::kChar},
                                                  {"U64", at::kUInt64},
                                                  {"U32", at::kUInt32},
                                                  {"U16", at::kUInt16},
                                                  {"U8", at::kByte},
                                                  {"BOOL", at::kBool},
                                                  {"C64", at::kComplexFloat}}};

std::string_view type_name(const std::string& tensor, c10::ScalarType dtype) {
  const auto* found = std::ranges::find(kTypeNames, dtype, &TypeName::second);
  if (found != kTypeNames.end()) return found->first;
  throw UserError(
      fmt::format("'{}' has the type {}, which safetensors cannot hold", tensor, c10::toString(dtype)),
      "use complex64, or keep the tensor as real numbers with torch.view_as_real");
}

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : name_(path.string()) {
    const InputFile file(path, "pass a safetensors file");
    if (file.size() < kLengthBytes) refuse("it is too short for a header");
    file.read(0, {reinterpret_cast<char*>(&header_bytes_), kLengthBytes});
    mapping_ = file.map();
    if (std::string_view(mapping_.get(), file.size()).starts_with("version https://git-lfs")) {
      throw UserError(fmt::format("{} is a Git LFS pointer, and not the file that it stands for", name_),
                      "run `git lfs pull` in its repository, or fetch the files with `hf download`");
    }
    if (header_bytes_ > kLongestHeader || !file.contains(kLengthBytes, header_bytes_)) {
      refuse("it does not start with the length of a header");
    }
    data_bytes_ = file.size() - kLengthBytes - header_bytes_;
  }

  Safetensors contents() const {
    const std::string_view text(mapping_.get() + kLengthBytes, header_bytes_);
    json header;
    try {
      header = parse_json(text, kDeepestHeader);
    } catch (const BadJson& error) {
      refuse(fmt::format("its header is no JSON object: {}", error.what()));
    }
    if (!header.is_object()) refuse("its header is no JSON object");
    Safetensors result;
    for (const auto& [name, entry] : header.items()) {
      if (name != "__metadata__") {
        result.tensors.emplace(name, tensor(name, entry));
        continue;
      }
      for (const auto& [key, value] : entry.items()) {
        if (value.is_string()) result.metadata[key] = value;
      }
    }
    return result;
  }

 private:
  [[noreturn]] void refuse(const std::string& fault) const {
    throw UserError(fmt::format("{} is damaged, or is no safetensors file: {}", name_, fault), kHowToWrite);
  }

  std::vector<std::int64_t> counts(const std::string& name, const json& entry, const char* key) const {
    const auto is_count = [](const json& item) {
      return item.is_number_unsigned() && std::in_range<std::int64_t>(item.get<std::uint64_t>());
    };
    const auto list = entry.find(key);
    if (list == entry.end() || !list->is_array() || list->size() > kMostAxes ||
        !std::ranges::all_of(*list, is_count)) {
      refuse(fmt::format("'{}' has no valid {}", name, key));
    }
    return list->get<std::vector<std::int64_t>>();
  }

  c10::ScalarType dtype_of(const std::string& name, const json& entry) const {
    const auto field = entry.find("dtype");
    if (field == entry.end() || !field->is_string()) refuse(fmt::format("'{}' has no dtype", name));
    const auto text = field->get<std::string>();
    const auto* found = std::ranges::find(kTypeNames, text, &TypeName::first);
    if (found == kTypeNames.end()) {
      throw UserError(fmt::format("'{}' in {} has the type {}, which Baton cannot read", name, name_, text),
                      fmt::format("convert it to one of {}", fmt::join(std::views::keys(kTypeNames), ", ")));
    }
    return found->second;
  }

  MappedTensor tensor(const std::string& name, const json& entry) const {
    const c10::ScalarType dtype = dtype_of(name, entry);
    const std::vector<std::int64_t> shape = counts(name, entry, "shape");
    const std::vector<std::int64_t> range = counts(name, entry, "data_offsets");
    if (range.size() != 2 || range[0] > range[1] || std::cmp_greater(range[1], data_bytes_)) {
      refuse(fmt::format("'{}' lies outside the file, as after a download that was cut short", name));
    }
    const std::int64_t bytes = range[1] - range[0];
    if (bytes_of(shape, dtype) != bytes)
      refuse(fmt::format("the shape of '{}' does not fit its bytes", name));

    return {{mapping_, mapping_.get() + kLengthBytes + header_bytes_ + range[0]}, dtype, shape};
  }

  std::string name_;
  std::uint64_t header_bytes_ = 0;
  std::uint64_t data_bytes_ = 0;
  std::shared_ptr<const char> mapping_;
};

}  // namespace

Safetensors map_safetensors(const std::filesystem::path& path) { return Reader(path).contents(); }

std::map<std::string, at::Tensor> read_safetensors(const std::filesystem::path& path) {
  std::map<std::string, at::Tensor> tensors;
  for (const auto& [name, mapped] : map_safetensors(path).tensors)
    tensors[name] = mapped.read(0, mapped.elements()).view(mapped.sizes);
  return tensors;
}

void check_savable(const std::string& name, DType dtype) { type_name(name, to_torch(dtype)); }

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, std::vector<Entry> entries,
                                     Metadata metadata)
    : file_(path) {
  // The format has no padding, so the tensors are aligned only if those with the widest elements come first.
  std::ranges::stable_sort(entries, std::greater{},
                           [](const Entry& entry) { return c10::elementSize(entry.dtype); });
  metadata["format"] = "pt";
  json header = {{"__metadata__", metadata}};
  for (const auto& [name, dtype, sizes] : entries) {
    if (header.contains(name)) throw std::logic_error(fmt::format("two tensors are named '{}'", name));
    const std::int64_t end = bytes_ + bytes_of(sizes, dtype).value();
    header[name] = {{"dtype", type_name(name, dtype)}, {"shape", sizes}, {"data_offsets", {bytes_, end}}};
    places_[name] = {dtype, std::exchange(bytes_, end), c10::multiply_integers(sizes)};
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.append((kLengthBytes - (text.size() % kLengthBytes)) % kLengthBytes, ' ');
  const std::uint64_t length = text.size();
  file_.append(std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text);
}

void SafetensorsWriter::put(const std::string& name, std::int64_t first, const at::Tensor& elements) {
  const Place& place = places_.at(name);
  if (first + elements.numel() > place.elements)
    throw std::logic_error(fmt::format("too many elements for '{}'", name));
  const at::Tensor flat = elements.detach().resolve_conj().resolve_neg().contiguous().view(-1);
  for_each_piece(flat.numel(), [&](std::int64_t done, std::int64_t count) {
    const at::Tensor piece = flat.narrow(0, done, count).to(at::kCPU, place.dtype);
    file_.write_at(file_.size() + place.offset + ((first + done) * piece.itemsize()),
                   {static_cast<const char*>(piece.const_data_ptr()), piece.nbytes()});
    bytes_written_ += static_cast<std::int64_t>(piece.nbytes());
  });
}

void SafetensorsWriter::commit(bool syncs) {
  if (bytes_written_ != bytes_)
    throw std::logic_error(fmt::format("{} of {} bytes of tensors were written", bytes_written_, bytes_));
  syncs ? file_.commit() : file_.commit_unsynced();
}

void write_safetensors(const std::filesystem::path& path, const std::map<std::string, at::Tensor>& tensors,
                       const Metadata& metadata) {
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors)
    entries.push_back({name, tensor.scalar_type(), tensor.sizes().vec()});
  SafetensorsWriter writer(path, std::move(entries), metadata);
  for (const auto& [name, tensor] : tensors) writer.put(name, 0, tensor);
  writer.commit();
}

}  // namespace baton
