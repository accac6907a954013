#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace baton {

/// In lower case, without spaces, dashes and underscores.
std::string plain_title(std::string title);

/// Plain titles. An earlier one wins.
const std::vector<std::string>& label_titles();
const std::vector<std::string>& file_titles();

/// What a title says of its column in a table of numbers.
enum class Heading : std::uint8_t {
  feature,
  /// pandas' index, or `id`.
  row_name,
  /// Such as `index`, `user_id`, or no title further right.
  maybe_row_name,
  /// `label`, `labels` or `target`.
  label,
  /// The other titles of labels, such as `class` and `score`.
  maybe_label,
  /// Such as `label_id`, or pandas' `label.1`.
  copy_of_label,
};

Heading heading_of(const std::string& title, std::size_t column);

/// An untitled column is called as pandas calls it: `Unnamed: 0`.
std::string name_of_column(const std::string& title, std::size_t column);

}  // namespace baton
