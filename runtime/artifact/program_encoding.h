#pragma once

#include <string>
#include <string_view>

#include "runtime/program/program.h"

namespace baton {

std::string encode_program(const Program& program);
/// Throws Malformed unless the bytes hold a valid program.
Program decode_program(std::string_view bytes);

}  // namespace baton
