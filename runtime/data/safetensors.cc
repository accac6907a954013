#include "runtime/data/safetensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "runtime/data/array.h"
#include "runtime/error/user_error.h"
#include "runtime/file/atomic_file.h"
#include "runtime/file/input_file.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using nlohmann::json;

constexpr std::uint64_t kLengthBytes = 8;
constexpr std::uint64_t kLongestHeader = 100'000'000;
constexpr int kDeepestHeader = 4;
constexpr std::size_t kMostAxes = 64;
constexpr const char* kHowToWrite = "write the file with safetensors.torch.save_file";

// In the order of DType. The format has no name for c128.
constexpr std::array<std::string_view, 11> kTypeNames = {"F32", "F64", "F16", "BF16", "I64", "I32",
                                                         "I16", "I8",  "U8",  "BOOL", "C64"};

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : name_(path.string()) {
    const InputFile file(path, "pass a safetensors file");
    if (file.size() < kLengthBytes) refuse("it is too short for a header");
    file.read(0, {reinterpret_cast<char*>(&header_bytes_), kLengthBytes});
    if (header_bytes_ > kLongestHeader || !file.contains(kLengthBytes, header_bytes_)) {
      refuse("it does not start with the length of a header");
    }
    data_bytes_ = file.size() - kLengthBytes - header_bytes_;
    mapping_ = file.map();
  }

  std::map<std::string, at::Tensor> tensors() const {
    const auto limit_depth = [&](int depth, json::parse_event_t /*event*/, json& /*parsed*/) {
      if (depth > kDeepestHeader) refuse("its header is nested too deeply");
      return true;
    };
    const std::string_view text(mapping_.get() + kLengthBytes, header_bytes_);
    const json header = json::parse(text, limit_depth, /*allow_exceptions=*/false);
    if (!header.is_object()) refuse("its header is no JSON object");
    std::map<std::string, at::Tensor> result;
    for (const auto& [name, entry] : header.items()) {
      if (name != "__metadata__") result.emplace(name, tensor(name, entry));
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

  DType dtype_of(const std::string& name, const json& entry) const {
    const auto field = entry.find("dtype");
    if (field == entry.end() || !field->is_string()) refuse(fmt::format("'{}' has no dtype", name));
    const auto text = field->get<std::string>();
    const auto* found = std::ranges::find(kTypeNames, text);
    if (found == kTypeNames.end()) {
      throw UserError(fmt::format("'{}' in {} has the type {}, which Baton cannot read", name, name_, text),
                      fmt::format("convert it to one of {}", fmt::join(kTypeNames, ", ")));
    }
    return static_cast<DType>(found - kTypeNames.begin());
  }

  at::Tensor tensor(const std::string& name, const json& entry) const {
    const DType dtype = dtype_of(name, entry);
    const std::vector<std::int64_t> shape = counts(name, entry, "shape");
    const std::vector<std::int64_t> range = counts(name, entry, "data_offsets");
    if (range.size() != 2 || range[0] > range[1] || std::cmp_greater(range[1], data_bytes_)) {
      refuse(fmt::format("'{}' lies outside the file", name));
    }
    const std::int64_t bytes = range[1] - range[0];
    if (bytes_of(shape, to_torch(dtype)) != bytes)
      refuse(fmt::format("the shape of '{}' does not fit its bytes", name));

    const char* start = mapping_.get() + kLengthBytes + header_bytes_ + range[0];
    if (bytes > 0 && reinterpret_cast<std::uintptr_t>(start) % bytes_of(dtype) == 0) {
      return at::from_blob(const_cast<char*>(start), shape, [mapping = mapping_](void*) {}, to_torch(dtype));
    }
    at::Tensor aligned = at::empty(shape, to_torch(dtype));
    std::copy_n(start, bytes, static_cast<char*>(aligned.mutable_data_ptr()));
    return aligned;
  }

  std::string name_;
  std::uint64_t header_bytes_ = 0;
  std::uint64_t data_bytes_ = 0;
  std::shared_ptr<const char> mapping_;
};

std::string header_of(std::span<const SavedTensor> tensors) {
  json header = {{"__metadata__", {{"format", "pt"}}}};
  std::int64_t offset = 0;
  for (const SavedTensor& tensor : tensors) {
    for (const std::string& name : tensor.names) {
      check_savable(name, tensor.type.dtype);
      if (header.contains(name)) throw std::logic_error(fmt::format("two tensors are named '{}'", name));
      const std::int64_t end = offset + tensor.type.bytes(0);
      header[name] = {{"dtype", kTypeNames.at(static_cast<std::size_t>(tensor.type.dtype))},
                      {"shape", tensor.type.sizes(0)},
                      {"data_offsets", {offset, end}}};
      offset = end;
    }
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.append((kLengthBytes - (text.size() % kLengthBytes)) % kLengthBytes, ' ');
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

}  // namespace

std::map<std::string, at::Tensor> read_safetensors(const std::filesystem::path& path) {
  return Reader(path).tensors();
}

void check_savable(const std::string& name, DType dtype) {
  if (static_cast<std::size_t>(dtype) < kTypeNames.size()) return;
  throw UserError(fmt::format("'{}' has the type {}, which safetensors cannot hold", name, name_of(dtype)),
                  "use complex64, or keep the tensor as real numbers with torch.view_as_real");
}

void write_safetensors(const std::filesystem::path& path, std::span<const SavedTensor> tensors,
                       const std::function<at::Tensor(std::size_t index)>& contents) {
  AtomicFile file(path);
  file.append(header_of(tensors));
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const auto& [names, type] = tensors[index];
    const at::Tensor plain = contents(index).detach().cpu().resolve_conj().resolve_neg().contiguous();
    if (plain.scalar_type() != to_torch(type.dtype) || plain.numel() != type.elements(0)) {
      throw std::logic_error(
          fmt::format("the contents of '{}' are no {}", fmt::join(names, "', '"), to_string(type)));
    }
    for (std::size_t copy = 0; copy < names.size(); ++copy) {
      file.append({static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()});
    }
  }
  file.commit();
}

void write_safetensors(const std::filesystem::path& path, const std::map<std::string, at::Tensor>& tensors) {
  std::vector<SavedTensor> saved;
  for (const auto& [name, tensor] : tensors) {
    const std::optional<DType> dtype = from_torch(tensor.scalar_type());
    if (!dtype) throw std::logic_error(fmt::format("'{}' has a type that cannot be saved", name));
    saved.push_back({.names = {name}, .type = TensorType::fixed(*dtype, tensor.sizes().vec())});
  }
  std::ranges::stable_sort(saved, std::greater{},
                           [](const SavedTensor& tensor) { return bytes_of(tensor.type.dtype); });
  write_safetensors(path, saved, [&](std::size_t index) { return tensors.at(saved[index].names[0]); });
}

}  // namespace baton
