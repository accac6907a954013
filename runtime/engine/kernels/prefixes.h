#pragma once

#include <string_view>

namespace baton {

/// Takes arrays of the shape [rows, length, any]. For each token it gives the flat index of the same position
/// in the first row that equals its own in all arrays, from the start up to there.
inline constexpr std::string_view kFirstCopies = "baton::first_copies";

}  // namespace baton
