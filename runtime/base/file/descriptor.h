#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace baton {

/// Owns a file descriptor. A negative number stands for none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

  /// Writes all of `bytes`. `name` is the file's, for the message of a failure.
  void write(std::string_view bytes, const std::string& name) const;

 private:
  int number_ = -1;
};

/// An empty file in memory. It has no name in any folder, so it ends with the last process that uses it.
Descriptor memory_file(const char* label);

/// The meaning of `errno`.
std::string last_system_error();
/// Throws a std::system_error for `errno`.
[[noreturn]] void throw_system_error(const std::string& what);

}  // namespace baton
