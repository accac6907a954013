#pragma once

#include <string>
#include <string_view>

#include "runtime/program/artifact/contents.h"
#include "runtime/program/program.h"

// The plain structs as the FlatBuffers of artifact.fbs.
namespace baton {

std::string encode_contents(const Contents& contents);
std::string encode_program(const Program& program);

/// Both throw Malformed unless the bytes hold a valid record.
Contents decode_contents(std::string_view bytes);
Program decode_program(std::string_view bytes);

}  // namespace baton
