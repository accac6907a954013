#include "compiler/frontend/exported/archive.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <caffe2/serialize/inline_container.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <vector>

#include "compiler/frontend/meta_tensor.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/text/json.h"

namespace baton::exported {
namespace {

using nlohmann::json;

constexpr int schema_major = 8;
constexpr int strided_layout = 7;

/// One name's view of a record.
struct View {
  std::string name;
  c10::ScalarType dtype;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;
  std::int64_t offset;
  bool requires_grad;

  std::size_t first_byte() const { return offset * c10::elementSize(dtype); }
  /// Throws on overflow.
  std::size_t end_byte() const {
    return at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype), offset);
  }
  bool same_elements(const View& other) const {
    return std::tie(dtype, sizes, strides, offset) ==
           std::tie(other.dtype, other.sizes, other.strides, other.offset);
  }
};

std::int64_t count_of(const json& number) {
  const std::int64_t count = number.at("as_int");
  TORCH_CHECK(count >= 0, "a tensor has the negative size, stride or offset ", count);
  return count;
}

View view_of(const std::string& name, const json& payload) {
  if (payload.at("use_pickle").get<bool>() || payload.at("tensor_meta").at("layout") != strided_layout) {
    throw UserError(fmt::format("{} is not a plain dense tensor", name),
                    "replace tensor subclasses, sparse tensors and custom objects before exporting");
  }
  const json& meta = payload.at("tensor_meta");
  View view{.name = name,
            .dtype = scalar_type_of(meta.at("dtype")),
            .offset = count_of(meta.at("storage_offset")),
            .requires_grad = meta.at("requires_grad")};
  for (const json& size : meta.at("sizes")) view.sizes.push_back(count_of(size));
  for (const json& stride : meta.at("strides")) view.strides.push_back(count_of(stride));
  TORCH_CHECK(view.sizes.size() == view.strides.size(), name, " has not one stride for each axis");
  return view;
}

at::Tensor tensor_of(const View& view, const at::Storage& storage, bool shared) {
  TORCH_CHECK(view.end_byte() <= storage.nbytes(), view.name, " needs ", view.end_byte(),
              " bytes, and the file holds ", storage.nbytes());
  at::Tensor tensor = at::empty({0}, view.dtype).set_(storage, view.offset, view.sizes, view.strides);
  // Strides of 0 let a few bytes stand for any number of elements.
  constexpr std::int64_t most_repeated_elements = std::int64_t{1} << 28;
  TORCH_CHECK(tensor.numel() <= std::max<std::int64_t>(storage.nbytes(), most_repeated_elements), view.name,
              " claims ", tensor.numel(), " elements in ", storage.nbytes(), " bytes");
  if (shared || !tensor.is_contiguous() || tensor.nbytes() != storage.nbytes()) {
    tensor = tensor.clone(at::MemoryFormat::Contiguous);
  }
  return tensor.requires_grad_(view.requires_grad);
}

void add_views(const std::vector<View>& views, const at::Storage& storage,
               std::map<std::string, ArchivedTensor>& tensors) {
  std::vector<const View*> distinct;
  for (const View& view : views) {
    const auto twin = std::ranges::find_if(distinct, [&](const View* v) { return v->same_elements(view); });
    if (twin != distinct.end() && view.end_byte() > 0) {
      tensors[view.name] = tensors.at((*twin)->name);
      continue;
    }
    for (const View* other : distinct) {
      const bool overlap = view.first_byte() < other->end_byte() && other->first_byte() < view.end_byte();
      if (overlap && (view.requires_grad || other->requires_grad)) {
        throw UserError(
            fmt::format("{} and {} are different views of the same memory", other->name, view.name),
            "keep one parameter, and take the view of it inside forward()");
      }
    }
    tensors[view.name].value = tensor_of(view, storage, !distinct.empty());
    distinct.push_back(&view);
  }
}

}  // namespace

c10::ScalarType scalar_type_of(int code) {
  static const std::map<int, c10::ScalarType> types = {
      {1, at::kByte},          {2, at::kChar},           {3, at::kShort}, {4, at::kInt},
      {5, at::kLong},          {6, at::kHalf},           {7, at::kFloat}, {8, at::kDouble},
      {10, at::kComplexFloat}, {11, at::kComplexDouble}, {12, at::kBool}, {13, at::kBFloat16}};
  const auto found = types.find(code);
  if (found == types.end()) {
    throw UserError(
        fmt::format("the model uses element type {} of the export schema, which Baton lacks", code),
        "export it without 8-bit floats and without unsigned integers wider than 8 bits");
  }
  return found->second;
}

Archive::Archive(const std::filesystem::path& file)
    : file_(file), reader_(std::make_unique<caffe2::serialize::PyTorchStreamReader>(file.string())) {
  std::vector<std::string> names;
  for (const std::filesystem::path entry : reader_->getAllRecords()) {
    if (entry.parent_path() == "models" && entry.extension() == ".json") names.push_back(entry.stem());
  }
  if (names.size() != 1) {
    throw UserError(
        fmt::format("{} holds {} exported programs, and Baton needs one", file.string(), names.size()),
        "write it with torch.export.save(torch.export.export(model, inputs), path)");
  }
  model_name_ = names[0];
}

Archive::~Archive() = default;

at::Storage Archive::record(const std::string& name) {
  // PyTorch does not compress records. The margin admits a file that was zipped again.
  constexpr std::size_t most_compression = 100;
  TORCH_CHECK(reader_->getRecordSize(name) / most_compression <= std::filesystem::file_size(file_), name,
              " claims to be far larger than the file");
  auto [data, size] = reader_->getRecord(name);
  return {at::Storage::use_byte_size_t(), size, std::move(data)};
}

json Archive::json_record(const std::string& name) {
  const at::Storage bytes = record(name);
  return parse_json(std::string_view(static_cast<const char*>(bytes.data()), bytes.nbytes()));
}

json Archive::program() {
  json program = json_record(fmt::format("models/{}.json", model_name_));
  if (const int major = program.at("schema_version").at("major"); major != schema_major) {
    throw UserError(fmt::format("{} has version {} of the export schema, and Baton reads version {}",
                                file_.string(), major, schema_major),
                    "export it again with PyTorch 2.9 or later");
  }
  return program;
}

std::map<std::string, ArchivedTensor> Archive::tensors() {
  std::map<std::string, ArchivedTensor> tensors;
  std::map<std::string, std::vector<View>> views;
  for (const char* folder : {"weights", "constants"}) {
    const std::string index = fmt::format("data/{0}/{1}_{0}_config.json", folder, model_name_);
    if (!reader_->hasRecord(index)) {
      throw UserError(fmt::format("{} has no {}", file_.string(), index),
                      "older PyTorch pickles the weights: export the model again with PyTorch 2.9 or later");
    }
    const json config = json_record(index);
    for (const auto& [name, payload] : config.at("config").items()) {
      const View view = view_of(name, payload);
      if (payload.at("tensor_meta").at("device").at("type") == "meta" && view.end_byte() > 0) {
        tensors[name] = {meta_tensor(view.sizes, view.dtype).requires_grad_(view.requires_grad), true};
      } else {
        views[fmt::format("data/{}/{}", folder, payload.at("path_name").get<std::string>())].push_back(view);
      }
    }
  }
  for (const auto& [path, of_record] : views) add_views(of_record, record(path), tensors);
  return tensors;
}

}  // namespace baton::exported
