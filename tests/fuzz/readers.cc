#include "tests/fuzz/readers.h"

#include <fstream>
#include <map>

#include "compiler/frontend/exported/exported_model.h"
#include "compiler/frontend/onnx/onnx_model.h"
#include "runtime/base/error/user_error.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/io/data/dataset.h"
#include "runtime/io/data/table.h"
#include "runtime/program/artifact/artifact.h"
#include "runtime/program/artifact/malformed.h"
#include "runtime/program/artifact/records.h"
#include "runtime/program/artifact/version1/reader.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

fs::path put(const fs::path& path, std::string_view bytes) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

void read_data(const fs::path& path) {
  const Dataset data(path);
  for (const std::string& name : std::views::keys(data.types())) {
    data.range(name, 0, 2);
    data.range(name, data.samples() - 1, 1);
  }
}

/// Checksums would stop every change before the decoder, so that gets the bytes directly too.
void read_artifact(std::string_view bytes, const fs::path& scratch) {
  if (bytes.starts_with("BATON")) return Artifact(put(scratch / "model.baton", bytes)).verify();
  try {
    (bytes.size() % 2 == 0 ? decode_program : version1::decode_program)(bytes);
  } catch (const Malformed& error) {
    throw UserError(error.what(), "");
  }
}

/// The manifest, a zero byte, and the one share.
void read_checkpoint(std::string_view bytes, const fs::path& scratch) {
  const std::size_t end = bytes.find('\0');
  put(manifest_path(scratch), bytes.substr(0, end));
  put(shard_path(scratch, 0), bytes.substr(end + 1));
  const Checkpoint checkpoint(scratch);
  for (const Weight& weight : checkpoint.manifest().weights)
    checkpoint.read_value(weight, 0, at::empty({std::min<std::int64_t>(weight.type.elements(0), 1 << 16)}));
}

void read_csv_labels(std::string_view bytes, const fs::path& scratch) {
  put(scratch / "a.png", "");
  open_table(put(scratch / "labels.csv", bytes), {});
}

}  // namespace

void feed_reader(const std::string& reader, std::string_view bytes, const fs::path& scratch) {
  static const std::map<std::string, std::string> data_files = {
      {"safetensors", "x.safetensors"}, {"npy", "x.npy"}, {"npz", "x.npz"}, {"idx", "x-images-idx3-ubyte"}};
  try {
    if (reader == "artifact") {
      read_artifact(bytes, scratch);
    } else if (reader == "checkpoint") {
      read_checkpoint(bytes, scratch);
    } else if (reader == "pt2") {
      load_exported(put(scratch / "model.pt2", bytes));
    } else if (reader == "onnx") {
      load_onnx(put(scratch / "model.onnx", bytes));
    } else if (reader == "csv") {
      read_csv_labels(bytes, scratch);
    } else if (reader == "image") {
      read_data(put(scratch / "images/class/a.png", bytes).parent_path().parent_path());
    } else {
      read_data(put(scratch / data_files.at(reader), bytes));
    }
  } catch (const UserError&) {
    return;
  }
}

}  // namespace baton
