#pragma once

#include <filesystem>
#include <string>

#include "runtime/base/error/user_error.h"

namespace baton {

class DamagedCheckpoint : public UserError {
 public:
  DamagedCheckpoint(const std::filesystem::path& checkpoint, const std::string& fault)
      : UserError("the checkpoint " + checkpoint.string() + " is damaged: " + fault,
                  "use an earlier checkpoint, or restore this one from a copy") {}
};

}  // namespace baton
