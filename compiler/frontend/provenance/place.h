#pragma once

#include <string>
#include <string_view>

#include "compiler/frontend/model.h"

namespace baton {

/// A place from what `torch.export` records: a module path, and a Python stack trace, of which the innermost
/// frame outside PyTorch counts. Either may be empty.
Place exported_place(std::string_view module, std::string_view stack_trace);

/// Whether a line of the stack trace calls `apply`, as that of an `autograd.Function` is called.
bool calls_apply(std::string_view stack_trace);

/// `encoder.0 (model.py:41)`.
std::string place_in_words(const Place& place);

}  // namespace baton
