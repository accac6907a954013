#include "runtime/artifact/program_encoding.h"

#include "runtime/artifact/encoding.h"
#include "runtime/artifact/validate.h"

// Each struct is taken apart by a structured binding, so a new field does not compile until it is stored
// too. Such a change needs a new format version in artifact.cc.

namespace baton {

template <>
struct Fields<Size> {
  static void visit(auto& coder, auto& object) {
    auto& [per_row, fixed] = object;
    coder(per_row, fixed);
  }
};

template <>
struct Fields<TensorType> {
  static void visit(auto& coder, auto& object) {
    auto& [dtype, shape] = object;
    coder(dtype, shape);
  }
};

template <>
struct Fields<RowAxis> {
  static void visit(auto& coder, auto& object) {
    auto& [axis, outer, inner] = object;
    coder(axis, outer, inner);
  }
};

template <>
struct Fields<Argument> {
  static void visit(auto& coder, auto& object) {
    auto& [kind, value, boolean, integer, real, text, dtype, list] = object;
    coder(kind);
    switch (kind) {
      case Argument::Kind::none:
        return;
      case Argument::Kind::value:
        return coder(value);
      case Argument::Kind::boolean:
        return coder(boolean);
      case Argument::Kind::integer:
        return coder(integer);
      case Argument::Kind::real:
        return coder(real);
      case Argument::Kind::text:
        return coder(text);
      case Argument::Kind::dtype:
        return coder(dtype);
      case Argument::Kind::list:
        return coder(list);
    }
    throw Malformed("an argument is of no known kind");
  }
};

template <>
struct Fields<Instruction> {
  static void visit(auto& coder, auto& object) {
    auto& [opcode, name, arguments, results, rows, place] = object;
    coder(opcode, name, arguments, results, rows, place);
  }
};

template <>
struct Fields<Binding> {
  static void visit(auto& coder, auto& object) {
    auto& [value, slot] = object;
    coder(value, slot);
  }
};

template <>
struct Fields<FusionOperand> {
  static void visit(auto& coder, auto& object) {
    auto& [value, has_columns] = object;
    coder(value, has_columns);
  }
};

template <>
struct Fields<Fusion> {
  static void visit(auto& coder, auto& object) {
    auto& [first, count, domain, reduces, inputs, outputs, entry] = object;
    coder(first, count, domain, reduces, inputs, outputs, entry);
  }
};

template <>
struct Fields<MachineCode> {
  static void visit(auto& coder, auto& object) {
    auto& [needs, bytes] = object;
    coder(needs, bytes);
  }
};

template <>
struct Fields<Function> {
  static void visit(auto& coder, auto& object) {
    auto& [name, stage, phase, values, arguments, instructions, results, fusions] = object;
    coder(name, stage, phase, values, arguments, instructions, results, fusions);
  }
};

template <>
struct Fields<IndexLimit> {
  static void visit(auto& coder, auto& object) {
    auto& [count, ignored, what, place] = object;
    coder(count, ignored, what, place);
  }
};

template <>
struct Fields<Input> {
  static void visit(auto& coder, auto& object) {
    auto& [name, type, limits] = object;
    coder(name, type, limits);
  }
};

template <>
struct Fields<Weight> {
  static void visit(auto& coder, auto& object) {
    auto& [name, aliases, type, role] = object;
    coder(name, aliases, type, role);
  }
};

template <>
struct Fields<Slot> {
  static void visit(auto& coder, auto& object) {
    auto& [type, whole_batch] = object;
    coder(type, whole_batch);
  }
};

template <>
struct Fields<Action> {
  static void visit(auto& coder, auto& object) {
    auto& [kind, index, microbatch, peer, weights, ranks] = object;
    coder(kind, index, microbatch, peer, weights, ranks);
  }
};

template <>
struct Fields<RankProgram> {
  static void visit(auto& coder, auto& object) {
    auto& [pipeline_rank, replica, actions] = object;
    coder(pipeline_rank, replica, actions);
  }
};

template <>
struct Fields<Program> {
  static void visit(auto& coder, auto& object) {
    auto& [device, batch_size, microbatches, least_microbatch_rows, whole_batches_only, shard, inputs,
           weights, slots, functions, ranks, code] = object;
    coder(device, batch_size, microbatches, least_microbatch_rows, whole_batches_only, shard, inputs, weights,
          slots, functions, ranks, code);
  }
};

std::string encode_program(const Program& program) {
  Encoder encoder;
  encoder(program);
  return encoder.bytes();
}

Program decode_program(std::string_view bytes) {
  Program program;
  Decoder decoder(bytes);
  decoder(program);
  decoder.expect_end();
  validate(program);
  return program;
}

}  // namespace baton
