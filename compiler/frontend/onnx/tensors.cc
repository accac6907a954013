#include "compiler/frontend/onnx/tensors.h"

#include <fmt/format.h>
#include <onnx/onnx_pb.h>

#include <charconv>

#include "compiler/frontend/onnx/operators/call.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"

namespace baton::onnx_frontend {
namespace {

namespace fs = std::filesystem;

std::int64_t byte_count(const onnx::TensorProto& proto, at::ScalarType dtype) {
  auto bytes = static_cast<std::int64_t>(c10::elementSize(dtype));
  for (const std::int64_t size : proto.dims()) {
    TORCH_CHECK(size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes), "the tensor ", proto.name(),
                " has an impossible shape");
  }
  return bytes;
}

std::int64_t number_in(const onnx::StringStringEntryProto& entry) {
  const std::string_view text = entry.value();
  std::int64_t number = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  TORCH_CHECK(end == text.end() && number >= 0, "external data has the ", entry.key(), " '", text, "'");
  return number;
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

template <typename Field>
Tensor taken(Field* source, at::ScalarType type) {
  const Field field = std::move(*source);
  source->Clear();
  const Tensor copy = at::empty({field.size()}, type);
  std::ranges::copy(field, copy.mutable_data_ptr<typename Field::value_type>());
  return copy;
}

/// Takes the elements out of a tensor that lists numbers instead of bytes.
Tensor listed_elements(onnx::TensorProto& proto, at::ScalarType dtype) {
  if (dtype == at::kFloat) return taken(proto.mutable_float_data(), dtype);
  if (dtype == at::kDouble) return taken(proto.mutable_double_data(), dtype);
  if (dtype == at::kLong) return taken(proto.mutable_int64_data(), dtype);
  const Tensor integers = taken(proto.mutable_int32_data(), at::kInt);
  return c10::isFloatingType(dtype) ? integers.to(at::kShort).view(dtype) : integers.to(dtype);
}

}  // namespace

fs::path TensorReader::confined(const std::string& location, const std::string& tensor_name) const {
  const fs::path folder = fs::canonical(fs::absolute(model_file_).parent_path());
  const fs::path relative = fs::path(location).lexically_normal();
  const bool descends = !relative.empty() && relative.is_relative() && *relative.begin() != ".." &&
                        location.find('\0') == std::string::npos;
  const fs::path file = descends ? fs::weakly_canonical(folder / relative) : fs::path();
  // A download cache links the model and its data to two files that lie side by side elsewhere.
  if (!descends ||
      (!lies_in(file, folder) && file.parent_path() != fs::canonical(model_file_).parent_path())) {
    throw UserError(fmt::format("{} keeps {} in '{}', which is outside the model's folder",
                                model_file_.string(), tensor_name, location),
                    "save the model again with its external data beside it");
  }
  return file;
}

Tensor TensorReader::external_bytes(const onnx::TensorProto& proto, std::int64_t count) {
  std::string location;
  std::int64_t offset = 0;
  std::int64_t length = count;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = number_in(entry);
    if (entry.key() == "length") length = number_in(entry);
  }
  const fs::path path = confined(location, proto.name());
  Tensor& whole = mapped_[path];
  if (!whole.defined()) {
    const InputFile file(path, fmt::format("keep {} beside {}", location, model_file_.string()));
    whole = file.size() == 0 ? at::empty({0}, at::kByte)
                             : at::from_file(path.string(), /*shared=*/false, file.size(), at::kByte);
  }
  TORCH_CHECK(length == count, "the tensor ", proto.name(), " needs ", count, " bytes, and is given ",
              length);
  TORCH_CHECK(offset <= whole.numel() - count, "the tensor ", proto.name(), " needs ", count,
              " bytes at offset ", offset, " of ", location, ", which has ", whole.numel());
  return whole.narrow(0, offset, count);
}

Tensor TensorReader::take(onnx::TensorProto& proto) {
  const at::ScalarType dtype = scalar_type_of(proto.data_type());
  const Integers sizes(proto.dims().begin(), proto.dims().end());
  const std::int64_t count = byte_count(proto, dtype);
  if (count == 0) return at::empty(sizes, dtype);

  Tensor bytes;
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    bytes = external_bytes(proto, count);
  } else if (proto.has_raw_data()) {
    const std::shared_ptr<std::string> raw(proto.release_raw_data());
    bytes = at::from_blob(raw->data(), {std::ssize(*raw)}, [raw](void*) {}, at::kByte);
  } else {
    bytes = listed_elements(proto, dtype).view(at::kByte);
  }
  TORCH_CHECK(bytes.numel() == count, "the tensor ", proto.name(), " needs ", count, " bytes, and holds ",
              bytes.numel());
  if (dtype == at::kBool) return bytes.view(sizes).ne(0);
  if (reinterpret_cast<std::uintptr_t>(bytes.data_ptr()) % c10::elementSize(dtype) != 0)
    bytes = bytes.clone();
  return at::from_blob(bytes.data_ptr(), sizes, [bytes](void*) {}, dtype);
}

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

}  // namespace baton::onnx_frontend
