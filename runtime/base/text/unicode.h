#pragma once

#include <string>

// Each takes UTF-8. Of other bytes, as in some file names, only the ASCII letters change.
namespace baton {

/// In NFC. macOS writes an accent as a character of its own, and most other systems do not.
std::string composed(const std::string& text);
/// Equal for texts that differ only in letter case and Unicode form.
std::string case_folded(const std::string& text);
/// In NFC too. Unlike folding, it keeps each letter one letter.
std::string in_small_letters(const std::string& text);
/// Changes only A to Z.
std::string lower_case(std::string text);

}  // namespace baton
