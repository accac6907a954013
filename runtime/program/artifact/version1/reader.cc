#include "runtime/program/artifact/version1/reader.h"

#include "runtime/program/artifact/validate.h"
#include "runtime/program/artifact/version1/decoder.h"
#include "runtime/program/artifact/version1/sharding.h"

// These lists are the released format, and never change. Fields that came later keep their defaults.

namespace baton::version1 {

template <>
struct Fields<Size> {
  static void visit(auto& coder, auto& object) { coder(object.per_sample, object.fixed); }
};

template <>
struct Fields<TensorType> {
  static void visit(auto& coder, auto& object) { coder(object.dtype, object.shape); }
};

template <>
struct Fields<SampleAxis> {
  static void visit(auto& coder, auto& object) { coder(object.axis, object.outer.fixed, object.inner.fixed); }
};

template <>
struct Fields<Argument> {
  static void visit(auto& coder, auto& object) {
    coder(object.kind);
    switch (object.kind) {
      case Argument::Kind::none:
        return;
      case Argument::Kind::value:
        return coder(object.value);
      case Argument::Kind::boolean:
        return coder(object.boolean);
      case Argument::Kind::integer:
        return coder(object.integer);
      case Argument::Kind::real:
        return coder(object.real);
      case Argument::Kind::text:
        return coder(object.text);
      case Argument::Kind::dtype:
        return coder(object.dtype);
      case Argument::Kind::list:
        return coder(object.list);
    }
    throw Malformed("an argument is of no known kind");
  }
};

template <>
struct Fields<Instruction> {
  static void visit(auto& coder, auto& object) {
    coder(object.opcode, object.name, object.arguments, object.results, object.samples, object.place);
  }
};

template <>
struct Fields<Binding> {
  static void visit(auto& coder, auto& object) { coder(object.value, object.slot); }
};

template <>
struct Fields<FusionOperand> {
  static void visit(auto& coder, auto& object) { coder(object.value, object.has_columns); }
};

template <>
struct Fields<Fusion> {
  static void visit(auto& coder, auto& object) {
    coder(object.first, object.count, object.domain, object.reduces, object.inputs, object.outputs,
          object.entry);
  }
};

template <>
struct Fields<MachineCode> {
  static void visit(auto& coder, auto& object) { coder(object.needs, object.bytes); }
};

template <>
struct Fields<Function> {
  static void visit(auto& coder, auto& object) {
    coder(object.name, object.chunk, object.phase, object.values, object.arguments, object.instructions,
          object.results, object.fusions);
  }
};

template <>
struct Fields<IndexLimit> {
  static void visit(auto& coder, auto& object) {
    coder(object.count, object.ignored, object.what, object.place);
  }
};

template <>
struct Fields<Input> {
  static void visit(auto& coder, auto& object) { coder(object.name, object.type, object.limits); }
};

template <>
struct Fields<Weight> {
  static void visit(auto& coder, auto& object) {
    coder(object.name, object.aliases, object.type, object.role);
  }
};

template <>
struct Fields<Slot> {
  static void visit(auto& coder, auto& object) { coder(object.type, object.whole_batch); }
};

template <>
struct Fields<Action> {
  static void visit(auto& coder, auto& object) {
    coder(object.kind, object.index, object.microbatch, object.peer, object.weights, object.ranks);
  }
};

template <>
struct Fields<RankProgram> {
  static void visit(auto& coder, auto& object) { coder(object.stage, object.replica, object.actions); }
};

template <>
struct Fields<Program> {
  static void visit(auto& coder, auto& object) {
    coder(object.device, object.batch_size, object.microbatches, object.least_microbatch_size,
          object.whole_batches_only, object.shard, object.inputs, object.weights, object.slots,
          object.functions, object.ranks, object.code);
  }
};

template <>
struct Fields<Section> {
  static void visit(auto& coder, auto& object) { coder(object.offset, object.size, object.checksum); }
};

template <>
struct Fields<NamedSection> {
  static void visit(auto& coder, auto& object) { coder(object.name, object.section); }
};

template <>
struct Fields<Contents> {
  static void visit(auto& coder, auto& object) {
    coder(object.torch_version, object.program, object.texts, object.weights);
  }
};

namespace {

template <typename Record>
Record decode(std::string_view bytes) {
  Record record;
  Decoder decoder(bytes);
  decoder(record);
  decoder.expect_end();
  return record;
}

}  // namespace

Contents decode_contents(std::string_view bytes) { return decode<Contents>(bytes); }

Program decode_program(std::string_view bytes) {
  Program program = decode<Program>(bytes);
  validate(program);
  expand_sharding(program);
  // That version had no masters, and lost the updates below the spacing of half precision.
  for (Weight& weight : program.weights) {
    if (weight.role == WeightRole::trained && is_half(weight.type.dtype)) weight.master = DType::f32;
  }
  return program;
}

}  // namespace baton::version1
