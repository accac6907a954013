#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/base/file/descriptor.h"

namespace baton {

/// A temporary file that is derived from others. The first of a user's processes to need it writes it, all
/// map it, and the last removes it.
class SharedCopy {
 public:
  /// `settings` is whatever else decides the contents.
  SharedCopy(const std::vector<std::filesystem::path>& sources, const std::string& settings,
             const std::function<void(const Descriptor&)>& write);
  SharedCopy(const SharedCopy&) = delete;
  ~SharedCopy();

  std::string_view bytes() const { return {mapping_.get(), size_}; }

 private:
  void open();
  void leave() const;

  std::filesystem::path path_;
  Descriptor file_;
  std::shared_ptr<const char> mapping_;
  std::size_t size_ = 0;
};

}  // namespace baton
