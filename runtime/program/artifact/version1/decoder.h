#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/program/artifact/malformed.h"

// Version 1 stores plain structs field by field: integers as varints, zigzag if signed, and strings and lists
// after their lengths.

namespace baton::version1 {

/// Has `static void visit(auto& coder, auto& object)`, which passes the object's fields to `coder`.
template <typename Struct>
struct Fields;

/// Throws Malformed. Whether an enumeration's number has a meaning is for the caller to check.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <typename... Values>
  void operator()(Values&... values) {
    (get(values), ...);
  }
  void expect_end() const {
    if (!rest_.empty()) throw Malformed("a record is followed by stray bytes");
  }

 private:
  static constexpr int kDeepestNesting = 32;

  std::uint64_t get_unsigned() {
    std::uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<std::uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      number |= static_cast<std::uint64_t>(byte & 0x7FU) << shift;
      if (byte < 0x80) return number;
    }
    throw Malformed("a number does not end");
  }
  std::uint64_t get_length() {
    const std::uint64_t length = get_unsigned();
    if (length > rest_.size()) throw Malformed("a list is longer than its record");
    return length;
  }
  template <typename Number, typename Wide>
  static Number narrowed(Wide number) {
    if (!std::in_range<Number>(number)) throw Malformed("a number is out of range");
    return static_cast<Number>(number);
  }
  void get(std::string& text) {
    const std::uint64_t length = get_length();
    text = rest_.substr(0, length);
    rest_.remove_prefix(length);
  }
  template <typename Item>
  void get(std::vector<Item>& items) {
    if (++depth_ > kDeepestNesting) throw Malformed("lists are nested too deeply");
    // Growing item by item keeps a false length from reserving memory.
    for (std::uint64_t left = get_length(); left > 0; --left) get(items.emplace_back());
    --depth_;
  }
  template <typename Item>
  void get(std::optional<Item>& item) {
    if (get_unsigned() != 0) get(item.emplace());
  }
  template <typename Value>
  void get(Value& value) {
    if constexpr (std::is_same_v<Value, double>) {
      value = std::bit_cast<double>(get_unsigned());
    } else if constexpr (std::is_same_v<Value, bool>) {
      value = get_unsigned() != 0;
    } else if constexpr (std::signed_integral<Value>) {
      const std::uint64_t code = get_unsigned();
      value = narrowed<Value>(static_cast<std::int64_t>((code & 1U) != 0 ? ~(code >> 1U) : code >> 1U));
    } else if constexpr (std::unsigned_integral<Value>) {
      value = narrowed<Value>(get_unsigned());
    } else if constexpr (std::is_enum_v<Value>) {
      value = static_cast<Value>(narrowed<std::underlying_type_t<Value>>(get_unsigned()));
    } else {
      Fields<Value>::visit(*this, value);
    }
  }

  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace baton::version1
