#pragma once

#include "runtime/io/data/record_store.h"

namespace baton {

void read_json_lines(const std::filesystem::path& path, const std::string& encoding, RecordWriter& writer);
void read_parquet(const std::filesystem::path& path, RecordWriter& writer);
/// As a stream, which is how `datasets` saves it, or as a file.
void read_arrow(const std::filesystem::path& path, RecordWriter& writer);

}  // namespace baton
