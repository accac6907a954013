#include <bit>

#include "runtime/program/artifact/artifact_generated.h"
#include "runtime/program/artifact/malformed.h"
#include "runtime/program/artifact/records.h"
#include "runtime/program/artifact/validate.h"

namespace baton {
namespace {

/// A field that is absent keeps its default. Whether an enumeration's number has a meaning is for `validate`
/// to say.
class Decoder {
 public:
  template <typename Record, typename Stored>
  static Record decode(std::string_view bytes) {
    if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) throw Malformed("a record is too long");
    // The copy is aligned for the widest field.
    std::vector<std::uint64_t> words((bytes.size() / sizeof(std::uint64_t)) + 1);
    std::ranges::copy(bytes, reinterpret_cast<char*>(words.data()));
    // Baton writes each table once, so more tables than bytes are a few that are used over and over.
    const flatbuffers::Verifier::Options limits{.max_tables =
                                                    static_cast<flatbuffers::uoffset_t>(bytes.size())};
    flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(words.data()), bytes.size(), limits);
    if (!verifier.VerifyBuffer<Stored>(nullptr)) throw Malformed("a record does not follow the schema");
    Record record;
    get(record, flatbuffers::GetRoot<Stored>(words.data()));
    return record;
  }

 private:
  template <typename Value, typename Stored>
  static void get(Value& value, const Stored& stored) {
    if constexpr (!std::is_pointer_v<Stored>) {
      value = static_cast<Value>(stored);
    } else if (stored != nullptr) {
      fill(value, *stored);
    }
  }

  template <typename Value, typename Stored>
  static void get(std::optional<Value>& value, const std::optional<Stored>& stored) {
    if (stored) get(value.emplace(), *stored);
  }

  static void fill(std::string& text, const flatbuffers::String& stored) { text = stored.string_view(); }

  template <typename Item, typename Stored>
  static void fill(std::vector<Item>& items, const flatbuffers::Vector<Stored>& stored) {
    items.reserve(stored.size());
    for (const auto item : stored) get(items.emplace_back(), item);
  }

  static void fill(Section& object, const schema::Section& stored) {
    get(object.offset, stored.offset());
    get(object.size, stored.size());
    get(object.checksum, stored.checksum());
  }

  static void fill(NamedSection& object, const schema::NamedSection& stored) {
    get(object.name, stored.name());
    get(object.section, stored.section());
  }

  static void fill(Contents& object, const schema::Contents& stored) {
    get(object.torch_version, stored.torch_version());
    get(object.program, stored.program());
    get(object.texts, stored.texts());
    get(object.weights, stored.weights());
  }

  static void fill(SampleAxis& object, const schema::SampleAxis& stored) {
    get(object.axis, stored.axis());
    get(object.outer, stored.outer());
    get(object.inner, stored.inner());
  }

  static void fill(Split& object, const schema::Split& stored) {
    get(object.axis, stored.axis());
    get(object.segments, stored.segments());
    get(object.parts, stored.parts());
  }

  static void fill(Size& object, const schema::Size& stored) {
    get(object.per_sample, stored.per_sample());
    get(object.fixed, stored.fixed());
    std::vector<SizeTerm> terms;
    get(terms, stored.terms());
    validate(terms);
    if (!terms.empty()) object = object + Size::sum_of(terms);
  }

  static void fill(SizeTerm& object, const schema::SizeTerm& stored) {
    get(object.factors, stored.factors());
    get(object.coefficient, stored.coefficient());
  }

  static void fill(Factor& object, const schema::Factor& stored) {
    get(object.kind, stored.kind());
    get(object.number, stored.number());
    get(object.base, stored.base());
    get(object.divisor, stored.divisor());
    get(object.least, stored.least());
    get(object.usual, stored.usual());
    get(object.shared, stored.shared());
  }

  static void fill(TensorType& object, const schema::TensorType& stored) {
    get(object.dtype, stored.dtype());
    get(object.shape, stored.shape());
  }

  static void fill(Instruction& object, const schema::Instruction& stored) {
    get(object.opcode, stored.opcode());
    get(object.name, stored.name());
    get(object.arguments, stored.arguments());
    get(object.results, stored.results());
    get(object.samples, stored.samples());
    get(object.split, stored.split());
    get(object.over, stored.over());
    get(object.fused, stored.fused());
    get(object.place, stored.place());
  }

  static void fill(Binding& object, const schema::Binding& stored) {
    get(object.value, stored.value());
    get(object.slot, stored.slot());
  }

  static void fill(FusionOperand& object, const schema::FusionOperand& stored) {
    get(object.value, stored.value());
    get(object.has_columns, stored.has_columns());
  }

  static void fill(Fusion& object, const schema::Fusion& stored) {
    get(object.first, stored.first());
    get(object.count, stored.count());
    get(object.domain, stored.domain());
    get(object.reduces, stored.reduces());
    get(object.inputs, stored.inputs());
    get(object.outputs, stored.outputs());
    get(object.entry, stored.entry());
  }

  static void fill(Function& object, const schema::Function& stored) {
    get(object.name, stored.name());
    get(object.chunk, stored.chunk());
    get(object.phase, stored.phase());
    get(object.values, stored.values());
    get(object.arguments, stored.arguments());
    get(object.instructions, stored.instructions());
    get(object.results, stored.results());
    get(object.fusions, stored.fusions());
  }

  static void fill(IndexLimit& object, const schema::IndexLimit& stored) {
    get(object.count, stored.count());
    get(object.ignored, stored.ignored());
    get(object.what, stored.what());
    get(object.place, stored.place());
  }

  static void fill(Input& object, const schema::Input& stored) {
    get(object.name, stored.name());
    get(object.type, stored.type());
    get(object.limits, stored.limits());
    get(object.padding, stored.padding());
    get(object.gated_weights, stored.gated_weights());
  }

  static void fill(Quantization& object, const schema::Quantization& stored) {
    get(object.format, stored.format());
    get(object.group, stored.group());
    get(object.transposed, stored.transposed());
    get(object.decoded, stored.decoded());
  }

  static void fill(Weight& object, const schema::Weight& stored) {
    get(object.name, stored.name());
    get(object.aliases, stored.aliases());
    get(object.type, stored.type());
    get(object.role, stored.role());
    get(object.computed, stored.computed());
    get(object.master, stored.master());
    get(object.is_meta, stored.is_meta());
    get(object.placement.tensor, stored.split());
    get(object.placement.unit, stored.unit());
    object.placement.expert = split_of_experts(object.type.shape.empty() ? 0 : object.type.shape[0].fixed,
                                               stored.expert_parallel());
    get(object.quantization, stored.quantization());
  }

  static void fill(Slot& object, const schema::Slot& stored) {
    get(object.type, stored.type());
    get(object.whole_batch, stored.whole_batch());
  }

  static void fill(Action& object, const schema::Action& stored) {
    get(object.kind, stored.kind());
    get(object.index, stored.index());
    get(object.microbatch, stored.microbatch());
    get(object.peer, stored.peer());
    get(object.weights, stored.weights());
    get(object.ranks, stored.ranks());
  }

  static void fill(RankProgram& object, const schema::RankProgram& stored) {
    get(object.stage, stored.stage());
    get(object.replica, stored.replica());
    get(object.actions, stored.actions());
    get(object.tensor_rank, stored.tensor_rank());
  }

  static void fill(MachineCode& object, const schema::MachineCode& stored) {
    get(object.needs, stored.needs());
    get(object.bytes, stored.bytes());
  }

  static void fill(GpuKernel& object, const schema::GpuKernel& stored) {
    get(object.name, stored.name());
    get(object.axes, stored.axes());
    get(object.operands, stored.operands());
    get(object.lanes, stored.lanes());
    get(object.threads, stored.threads());
    get(object.reduces, stored.reduces());
    get(object.entry, stored.entry());
  }

  static void fill(GpuCode& object, const schema::GpuCode& stored) {
    get(object.ptx, stored.ptx());
    get(object.kernels, stored.kernels());
  }

  static void fill(Program& object, const schema::Program& stored) {
    get(object.device, stored.device());
    get(object.batch_size, stored.batch_size());
    get(object.microbatches, stored.microbatches());
    get(object.least_microbatch_size, stored.least_microbatch_size());
    get(object.whole_batches_only, stored.whole_batches_only());
    get(object.shard, stored.shard());
    get(object.inputs, stored.inputs());
    get(object.weights, stored.weights());
    get(object.slots, stored.slots());
    get(object.functions, stored.functions());
    get(object.ranks, stored.ranks());
    get(object.code, stored.code());
    get(object.token_finder, stored.token_finder());
    get(object.gpu_code, stored.gpu_code());
    get(object.guards, stored.guards());
    get(object.context_parallel, stored.context_parallel());
    get(object.sequence_chunks, stored.sequence_chunks());
  }

  static void fill(Guard& object, const schema::Guard& stored) {
    get(object.condition, stored.condition());
    get(object.text, stored.text());
  }

  static void fill(Argument& object, const schema::Argument& stored) {
    get(object.kind, stored.kind());
    get(object.value, stored.value());
    get(object.boolean, stored.boolean());
    get(object.integer, stored.integer());
    object.real = std::bit_cast<double>(stored.real());
    get(object.text, stored.text());
    get(object.dtype, stored.dtype());
    get(object.list, stored.list());
  }
};

}  // namespace

Contents decode_contents(std::string_view bytes) {
  return Decoder::decode<Contents, schema::Contents>(bytes);
}

Program decode_program(std::string_view bytes) {
  Program program = Decoder::decode<Program, schema::Program>(bytes);
  validate(program);
  return program;
}

}  // namespace baton
