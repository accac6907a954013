#include "runtime/io/weights/quantized_formats.h"

#include <ATen/ATen.h>
#include <ATen/ceil_div.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <regex>

#include "runtime/base/error/user_error.h"
#include "runtime/base/text/json.h"

namespace baton {
namespace {

using nlohmann::json;
using Sizes = std::vector<std::int64_t>;

constexpr std::string_view kState = ".quant_state.bitsandbytes__";
constexpr std::int64_t kMxfp4Block = 32;

std::int64_t group_for(std::int64_t block, std::int64_t columns) {
  return std::gcd(Quantization::kLargestGroup, std::gcd(block, columns));
}

MappedTensor as_bytes(const MappedTensor& tensor) {
  return {tensor.start, at::kByte, {bytes_of(tensor.sizes, tensor.dtype).value()}};
}

at::Tensor floats_in(const MappedTensor& tensor, std::int64_t first, std::int64_t count) {
  return tensor.read(first, count).to(at::kFloat);
}

/// Such a byte is a float32's exponent.
at::Tensor powers_of_two(const MappedTensor& tensor, std::int64_t first, std::int64_t count) {
  return as_bytes(tensor).read(first, count).to(at::kInt).bitwise_left_shift(23).view(at::kFloat);
}

/// Null where `object` is none, or lacks the key.
json field(const json& object, const char* key) { return object.contains(key) ? object.at(key) : json(); }

bool is_size(const json& number) { return number.is_number_unsigned() && number > 0 && number <= INT32_MAX; }

/// Empty unless `list` is one of sizes.
Sizes sizes_in(const json& list) {
  return list.is_array() && std::ranges::all_of(list, is_size) ? list.get<Sizes>() : Sizes();
}

[[noreturn]] void refuse_method(const WeightFiles& files, const std::string& method) {
  throw UserError(
      fmt::format("{} is quantized by {}, which Baton does not read; it reads bitsandbytes' 4 bits, "
                  "FP8 in blocks and MXFP4",
                  files.path.string(), method),
      "give the plain model, with --quantize nf4 or int8");
}

/// Reads the tensors that make up one.
class Reader {
 public:
  Reader(const WeightFiles& files, std::string name) : files_(files), name_(std::move(name)) {}

  QuantizedTensor bitsandbytes(const std::string& type) {
    constexpr std::int64_t kLongestState = 1 << 12;
    const MappedTensor& stored_state = part(std::string(kState) + type);
    const MappedTensor text = as_bytes(stored_state);
    const at::Tensor bytes = text.read(0, std::min(kLongestState, text.elements()));
    const json state = json_or_null({static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()});
    const Sizes sizes = sizes_in(field(state, "shape"));
    if (sizes.size() != 2 || !is_size(field(state, "blocksize")))
      refuse("has a quant_state without the shape of a matrix and a blocksize");
    if (type != "nf4" && type != "fp4") refuse_method(files_, "bitsandbytes' " + type);
    const std::int64_t block = state.at("blocksize");
    const std::int64_t elements = sizes[0] * sizes[1];
    DType decoded = field(state, "dtype") == "float16" ? DType::f16 : DType::f32;
    if (field(state, "dtype") == "bfloat16") decoded = DType::bf16;
    const Quantization quantization{format_named(type), group_for(block, sizes[1]), false, decoded};
    const std::span<const float> values = values_of(quantization.format);
    if (!floats_in(part(".quant_map", Sizes{16}), 0, 16)
             .allclose(at::tensor(at::ArrayRef(values.data(), 16))))
      refuse(fmt::format("has a quant_map that is not that of {}", type));
    const MappedTensor codes = as_bytes(part(""));
    if (codes.elements() != at::ceil_div<std::int64_t>(elements, 2))
      refuse(fmt::format("has {} bytes, but the shape [{}]", codes.elements(), fmt::join(sizes, ",")));
    QuantizedTensor tensor{.quantization = quantization,
                           .sizes = sizes,
                           .codes = codes,
                           .columns = elements,
                           .block_columns = block,
                           .scales = absolute_maxima(state, at::ceil_div(elements, block))};
    tensor.names = names_;
    return tensor;
  }

  /// `block` is as config.json gives it.
  QuantizedTensor fp8(const json& block) {
    constexpr std::int64_t kUsualBlock = 128;
    const MappedTensor& codes = part("");
    if (codes.dtype != at::kFloat8_e4m3fn) refuse_method(files_, c10::toString(codes.dtype));
    if (files_.entries.contains(name_ + "_scale")) refuse_method(files_, "FP8 without blocks");
    if (codes.sizes.size() < 2 || codes.elements() == 0) refuse("is no matrix");
    Sizes sides = sizes_in(block);
    if (sides.size() != 2) sides = {kUsualBlock, kUsualBlock};
    const std::int64_t rows = codes.sizes.end()[-2];
    const std::int64_t columns = codes.sizes.back();
    Sizes grid = codes.sizes;
    grid.end()[-2] = at::ceil_div(rows, sides[0]);
    grid.back() = at::ceil_div(columns, sides[1]);
    const MappedTensor& scales = part("_scale_inv", grid);
    const bool are_exponents = c10::elementSize(scales.dtype) == 1;
    return {.quantization = {QuantizedFormat::fp8, group_for(sides[1], columns)},
            .sizes = codes.sizes,
            .names = names_,
            .codes = as_bytes(codes),
            .rows = rows,
            .columns = columns,
            .block_rows = sides[0],
            .block_columns = sides[1],
            .scales = std::bind_front(are_exponents ? powers_of_two : floats_in, scales)};
  }

  QuantizedTensor mxfp4() {
    const MappedTensor& codes = part("_blocks");
    const Sizes& stored = codes.sizes;
    if (stored.size() != 4 || stored[3] != kMxfp4Block / 2 || codes.elements() == 0)
      refuse(fmt::format("has blocks of the shape [{}], and not [experts,rows,blocks,16]",
                         fmt::join(stored, ",")));
    const MappedTensor& scales = part("_scales", Sizes{stored[0], stored[1], stored[2]});
    if (c10::elementSize(scales.dtype) != 1) refuse("has scales that are no bytes");
    return {.quantization = {QuantizedFormat::mxfp4, kMxfp4Block, true},
            .sizes = {stored[0], stored[2] * kMxfp4Block, stored[1]},
            .names = names_,
            .codes = as_bytes(codes),
            .rows = stored[1],
            .columns = stored[2] * kMxfp4Block,
            .block_columns = kMxfp4Block,
            .scales = std::bind_front(powers_of_two, scales)};
  }

 private:
  [[noreturn]] void refuse(const std::string& fault) const {
    throw UserError(fmt::format("the quantized weight '{}' in {} {}", name_, files_.path.string(), fault),
                    "download or save the model again, with its config.json and all its tensors");
  }

  const MappedTensor& part(const std::string& ending, const std::optional<Sizes>& sizes = std::nullopt) {
    const std::string& name = names_.emplace_back(name_ + ending);
    if (!files_.entries.contains(name)) refuse(fmt::format("lacks '{}'", name));
    const MappedTensor& tensor = files_.entries.at(name).tensor;
    if (sizes && tensor.sizes != *sizes)
      refuse(fmt::format("needs '{}' in the shape [{}], and not [{}]", name, fmt::join(*sizes, ","),
                         fmt::join(tensor.sizes, ",")));
    return tensor;
  }

  /// Nested ones are codes of 8 bits, with scales of their own and an offset.
  decltype(QuantizedTensor::scales) absolute_maxima(const json& state, std::int64_t blocks) {
    const MappedTensor& maxima = part(".absmax", Sizes{blocks});
    if (c10::isFloatingType(maxima.dtype)) return std::bind_front(floats_in, maxima);
    if (maxima.dtype != at::kByte || !is_size(field(state, "nested_blocksize")) ||
        !field(state, "nested_offset").is_number())
      refuse("has scales that are integers, and no nested_blocksize and nested_offset");
    const std::int64_t block = state.at("nested_blocksize");
    return [maxima, block, offset = state.at("nested_offset").get<float>(),
            values = part(".nested_quant_map", Sizes{256}),
            outer = part(".nested_absmax", Sizes{at::ceil_div(blocks, block)})](std::int64_t first,
                                                                                std::int64_t count) {
      const at::Tensor numbers = at::arange(first % block, (first % block) + count).floor_divide(block);
      return floats_in(values, 0, values.elements())
          .take(maxima.read(first, count).to(at::kLong))
          .mul_(floats_in(outer, first / block, at::ceil_div((first % block) + count, block)).take(numbers))
          .add_(offset);
    };
  }

  const WeightFiles& files_;
  std::string name_;
  std::vector<std::string> names_;
};

[[noreturn]] void refuse_config(const WeightFiles& files, const std::string& fault) {
  throw UserError(
      fmt::format("cannot read the quantization in {}: {}", (files.path / "config.json").string(), fault),
      "mend the file, or download it again");
}

/// config.json's `quantization_config`.
json read_settings(const WeightFiles& files) {
  const std::string text = files.is_model_folder ? read_json_text(files.path / "config.json") : "";
  if (text.find("quantization_config") == std::string::npos) return nullptr;
  try {
    // Python writes these too, as in Mamba 2's time_step_limit.
    return field(parse_json(std::regex_replace(text, std::regex("Infinity|NaN"), "0")),
                 "quantization_config");
  } catch (const BadJson& error) {
    refuse_config(files, error.what());
  }
}

json checked_settings(const WeightFiles& files) {
  json settings = read_settings(files);
  const json method = field(settings, "quant_method");
  if (field(settings, "load_in_8bit") == true) refuse_method(files, "bitsandbytes' 8 bits");
  if (method.is_string() && method != "bitsandbytes" && method != "fp8" && method != "mxfp4")
    refuse_method(files, method);
  if (method != "fp8" || !settings.contains("weight_block_size")) return settings;
  if (settings.at("weight_block_size").is_null()) refuse_method(files, "FP8 without blocks");
  if (sizes_in(settings.at("weight_block_size")).size() != 2)
    refuse_config(files, "weight_block_size is not two integers, such as [128, 128]");
  return settings;
}

}  // namespace

std::map<std::string, std::shared_ptr<const QuantizedTensor>> quantized_tensors(const WeightFiles& files) {
  const json settings = checked_settings(files);
  std::map<std::string, std::shared_ptr<const QuantizedTensor>> tensors;
  const auto add = [&](const std::string& name, const auto& read, const auto&... arguments) {
    Reader reader(files, name);
    tensors[name] = std::make_shared<QuantizedTensor>(std::invoke(read, reader, arguments...));
  };
  for (const auto& [name, entry] : files.entries) {
    const c10::ScalarType dtype = entry.tensor.dtype;
    if (const std::size_t place = name.rfind(kState); place != std::string::npos) {
      add(name.substr(0, place), &Reader::bitsandbytes, name.substr(place + kState.size()));
    } else if (dtype == at::kFloat8_e4m3fn || dtype == at::kFloat8_e5m2) {
      add(name, &Reader::fp8, field(settings, "weight_block_size"));
    } else if (dtype == at::kByte && name.ends_with("_proj_blocks")) {
      add(name.substr(0, name.rfind('_')), &Reader::mxfp4);
    }
  }
  for (const std::string& name : std::views::keys(files.entries)) {
    if (const std::string weight = name.substr(0, name.rfind('.'));
        name.ends_with(".weight.absmax") && !tensors.contains(weight))
      add(weight, &Reader::bitsandbytes, std::string("nf4"));
  }
  return tensors;
}

}  // namespace baton
