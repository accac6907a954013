#include <bit>
#include <tuple>

#include "runtime/program/artifact/artifact_generated.h"
#include "runtime/program/artifact/records.h"

namespace baton {
namespace {

using flatbuffers::Offset;

/// Each struct is taken apart by a structured binding, so a new field does not compile until it is stored
/// too.
class Encoder {
 public:
  template <typename Record>
  std::string encode(const Record& record) {
    builder_.Finish(put(record));
    return {reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()};
  }

 private:
  /// Braces fix the order in which the fields are built, and so the bytes.
  template <typename Table, typename... Parameters, typename... Fields>
  Offset<Table> table(Offset<Table> (*create)(flatbuffers::FlatBufferBuilder&, Parameters...),
                      const Fields&... fields) {
    return std::apply(create,
                      std::tuple<flatbuffers::FlatBufferBuilder&, Parameters...>{builder_, put(fields)...});
  }

  template <typename Number>
    requires std::is_arithmetic_v<Number>
  static Number put(Number number) {
    return number;
  }

  template <typename Enumeration>
    requires std::is_enum_v<Enumeration>
  static std::uint8_t put(Enumeration value) {
    return static_cast<std::uint8_t>(value);
  }

  template <typename Value>
  static auto put(const std::optional<Value>& value) {
    return value ? std::optional(put(*value)) : std::nullopt;
  }

  Offset<flatbuffers::String> put(const std::string& text) {
    return text.empty() ? 0 : builder_.CreateSharedString(text);
  }

  template <typename Item>
  auto put(const std::vector<Item>& items) {
    std::vector<decltype(put(items.front()))> stored;
    stored.reserve(items.size());
    for (const Item& item : items) stored.push_back(put(item));
    return stored.empty() ? 0 : builder_.CreateVector(stored);
  }

  Offset<schema::Size> put(const Size& object) {
    const auto& [per_sample, fixed, terms] = object;
    return table(schema::CreateSize, per_sample, fixed, terms != nullptr ? *terms : std::vector<SizeTerm>());
  }

  Offset<schema::SizeTerm> put(const SizeTerm& object) {
    const auto& [factors, coefficient] = object;
    return table(schema::CreateSizeTerm, factors, coefficient);
  }

  Offset<schema::Factor> put(const Factor& object) {
    const auto& [kind, number, base, divisor, least, usual, shared] = object;
    return table(schema::CreateFactor, kind, number, base, divisor, least, usual, shared);
  }

  Offset<schema::SampleAxis> put(const SampleAxis& object) {
    const auto& [axis, outer, inner] = object;
    return object == SampleAxis() ? 0 : table(schema::CreateSampleAxis, axis, outer, inner);
  }

  Offset<schema::Split> put(const Split& object) {
    const auto& [axis, segments, parts] = object;
    return object ? table(schema::CreateSplit, axis, segments, parts) : 0;
  }

  auto put(const TensorType& object) {
    const auto& [dtype, shape] = object;
    return table(schema::CreateTensorType, dtype, shape);
  }

  Offset<schema::Argument> put(const Argument& object) {
    const auto& [kind, value, boolean, integer, real, text, dtype, list] = object;
    return table(schema::CreateArgument, kind, value, boolean, integer, std::bit_cast<std::uint64_t>(real),
                 text, dtype, list);
  }

  auto put(const Instruction& object) {
    const auto& [opcode, name, arguments, results, samples, place, split, over, fused] = object;
    return table(schema::CreateInstruction, opcode, name, arguments, results, samples, place, split, over,
                 fused);
  }

  auto put(const Binding& object) {
    const auto& [value, slot] = object;
    return table(schema::CreateBinding, value, slot);
  }

  auto put(const FusionOperand& object) {
    const auto& [value, has_columns] = object;
    return table(schema::CreateFusionOperand, value, has_columns);
  }

  auto put(const Fusion& object) {
    const auto& [first, count, domain, reduces, inputs, outputs, entry] = object;
    return table(schema::CreateFusion, first, count, domain, reduces, inputs, outputs, entry);
  }

  auto put(const Function& object) {
    const auto& [name, chunk, phase, values, arguments, instructions, results, fusions] = object;
    return table(schema::CreateFunction, name, chunk, phase, values, arguments, instructions, results,
                 fusions);
  }

  auto put(const IndexLimit& object) {
    const auto& [count, ignored, what, place] = object;
    return table(schema::CreateIndexLimit, count, ignored, what, place);
  }

  auto put(const Input& object) {
    const auto& [name, type, limits, padding, gated_weights] = object;
    return table(schema::CreateInput, name, type, limits, padding, gated_weights);
  }

  auto put(const Quantization& object) {
    const auto& [format, group, transposed, decoded] = object;
    return object ? table(schema::CreateQuantization, format, group, transposed, decoded) : 0;
  }

  auto put(const Weight& object) {
    const auto& [name, aliases, type, role, computed, master, is_meta, placement, quantization] = object;
    const auto& [tensor, expert, unit] = placement;
    return table(schema::CreateWeight, name, aliases, type, role, computed, master, is_meta, tensor, unit,
                 expert.parts, quantization);
  }

  auto put(const Slot& object) {
    const auto& [type, whole_batch] = object;
    return table(schema::CreateSlot, type, whole_batch);
  }

  auto put(const Action& object) {
    const auto& [kind, index, microbatch, peer, weights, ranks] = object;
    return table(schema::CreateAction, kind, index, microbatch, peer, weights, ranks);
  }

  auto put(const RankProgram& object) {
    const auto& [stage, replica, actions, tensor_rank] = object;
    return table(schema::CreateRankProgram, stage, replica, actions, tensor_rank);
  }

  auto put(const MachineCode& object) {
    const auto& [needs, bytes] = object;
    return table(schema::CreateMachineCode, needs, bytes);
  }

  auto put(const GpuKernel& object) {
    const auto& [name, axes, operands, lanes, threads, reduces, entry] = object;
    return table(schema::CreateGpuKernel, name, axes, operands, lanes, threads, reduces, entry);
  }

  auto put(const GpuCode& object) {
    const auto& [ptx, kernels] = object;
    return table(schema::CreateGpuCode, ptx, kernels);
  }

  auto put(const Guard& object) {
    const auto& [condition, text] = object;
    return table(schema::CreateGuard, condition, text);
  }

  auto put(const Program& object) {
    const auto& [device, batch_size, microbatches, least_microbatch_size, whole_batches_only, shard, inputs,
                 weights, slots, functions, ranks, code, token_finder, gpu_code, guards, context_parallel,
                 sequence_chunks] = object;
    return table(schema::CreateProgram, device, batch_size, microbatches, least_microbatch_size,
                 whole_batches_only, shard, inputs, weights, slots, functions, ranks, code, token_finder,
                 gpu_code, guards, context_parallel, sequence_chunks);
  }

  static schema::Section stored(const Section& section) {
    return {section.offset, section.size, section.checksum};
  }

  auto put(const NamedSection& text) {
    const schema::Section section = stored(text.section);
    return schema::CreateNamedSection(builder_, put(text.name), &section);
  }

  auto put(const Contents& contents) {
    const schema::Section program = stored(contents.program);
    const auto version = put(contents.torch_version);
    const auto texts = put(contents.texts);
    const auto weights = builder_.CreateVectorOfNativeStructs<schema::Section>(contents.weights, stored);
    return schema::CreateContents(builder_, version, &program, texts, weights);
  }

  flatbuffers::FlatBufferBuilder builder_;
};

}  // namespace

std::string encode_contents(const Contents& contents) { return Encoder().encode(contents); }

std::string encode_program(const Program& program) { return Encoder().encode(program); }

}  // namespace baton
