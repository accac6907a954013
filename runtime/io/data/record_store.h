#pragma once

#include <nlohmann/json.hpp>

#include "runtime/base/file/descriptor.h"
#include "runtime/io/data/array.h"

// Records can be read only in order, and training takes them in any. So they are copied once into a file of
// plain numbers: their cells, then for each field where each sample's cell starts, then a description and its
// start.

namespace baton {

/// How a cell starts. Its sizes follow as int64, and then its elements.
struct CellHeader {
  std::int64_t type = 0;
};

/// One field of one record.
struct Cell {
  /// What it holds in place of numbers, if it does.
  enum class Fault : std::uint8_t { none, missing, text, uneven, other };

  Fault fault = Fault::none;
  at::Tensor numbers;
};

class RecordWriter {
 public:
  explicit RecordWriter(const Descriptor& file) : file_(file) {}

  /// `unit` is what its records are called: `line` or `record`.
  void begin_file(const std::filesystem::path& path, const std::string& unit);
  /// `number` counts from 1 in its file.
  void begin_record(std::int64_t number);
  void add(const std::string& name, const Cell& cell);
  void finish();

 private:
  struct Field {
    std::vector<std::int64_t> starts;
    c10::ScalarType type = at::kBool;
    std::vector<std::int64_t> longest;
    bool is_ragged = false;
    std::uint64_t checksum = 0;
    bool holds_text = false;
    /// The first fault, and its remedy.
    std::vector<std::string> fault;
  };

  void note_gap(const std::string& name, Field& field, std::int64_t samples);
  void note_fault(const std::string& name, Field& field, const Cell& cell);
  std::string place_of(std::int64_t sample) const;
  /// Returns where the bytes start.
  std::int64_t append(const void* bytes, std::size_t count);

  const Descriptor& file_;
  std::string unwritten_;
  std::int64_t size_ = 0;
  nlohmann::json files_ = nlohmann::json::array();
  std::vector<std::int64_t> numbers_;
  std::map<std::string, Field> fields_;
};

/// Such as `line 3 of samples.jsonl`. `files` are those of the description, and `number` is the sample's in
/// its file.
std::string record_place(const nlohmann::json& files, std::int64_t sample, std::int64_t number);

}  // namespace baton
