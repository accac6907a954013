#pragma once

#include <string_view>

#include "runtime/program/artifact/contents.h"
#include "runtime/program/program.h"

// Converts the records of a version 1 artifact. Both throw Malformed.
namespace baton::version1 {

Contents decode_contents(std::string_view bytes);
Program decode_program(std::string_view bytes);

}  // namespace baton::version1
