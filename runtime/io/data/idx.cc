#include "runtime/io/data/idx.h"

#include <c10/util/strides.h>
#include <endian.h>
#include <fmt/format.h>
#include <zlib.h>

#include <array>
#include <regex>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"
#include "runtime/base/file/mapped_tensor.h"

namespace baton {
namespace {

constexpr const char* kCopyAgain = "copy or download the file again";

const std::regex& images_in_name() {
  static const std::regex pattern("images([-.])idx3");
  return pattern;
}

Stored read_idx(const std::filesystem::path& path) {
  static const std::map<int, c10::ScalarType> types = {{0x08, at::kByte},  {0x09, at::kChar},
                                                       {0x0B, at::kShort}, {0x0C, at::kInt},
                                                       {0x0D, at::kFloat}, {0x0E, at::kDouble}};
  const auto damage = [&](std::string_view fault) {
    return UserError(fmt::format("{} is damaged, or is no IDX file: {}", path.string(), fault), kCopyAgain);
  };
  const InputFile file(path, kCopyAgain);
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> stream(gzopen(path.c_str(), "rbe"), gzclose);
  const auto read = [&](void* into, std::size_t bytes) {
    if (!stream || gzfread(into, 1, bytes, stream.get()) != bytes) throw damage("it ends too early");
  };
  std::array<std::uint8_t, 4> magic{};
  read(magic.data(), magic.size());
  const int axes = magic[3];
  if (magic[0] != 0 || magic[1] != 0 || !types.contains(magic[2]) || axes < 1 || axes > 8)
    throw damage("its header is unknown");

  Stored stored{.type = types.at(magic[2]), .big_endian = true};
  for (int axis = 0; axis < axes; ++axis) {
    std::uint32_t size = 0;
    read(&size, sizeof(size));
    stored.sizes.push_back(be32toh(size));
  }
  const std::optional<std::int64_t> bytes = bytes_of(stored.sizes, stored.type);
  if (!bytes) throw damage("its sizes are beyond counting");
  stored.strides = at::IntArrayRef(c10::contiguous_strides(stored.sizes)).vec();
  if (gzdirect(stream.get()) == 1) {
    const std::int64_t first = gztell(stream.get());
    if (!file.contains(first, *bytes)) throw damage("it ends too early");
    const std::shared_ptr<const char> mapping = file.map();
    stored.start = {mapping, mapping.get() + first};
    return stored;
  }
  const std::shared_ptr<char> room =
      room_to_inflate(*bytes, static_cast<std::int64_t>(file.size()), path.string());
  read(room.get(), *bytes);
  // Reading to the end makes zlib compare the checksum.
  int error = Z_OK;
  gzgetc(stream.get());
  gzerror(stream.get(), &error);
  if (error != Z_OK) throw damage("its checksum is wrong");
  stored.start = room;
  return stored;
}

}  // namespace

bool names_idx_images(const std::filesystem::path& path) {
  return std::regex_search(path.filename().string(), images_in_name());
}

StoredArrays read_idx_pair(const std::filesystem::path& images) {
  StoredArrays arrays = {{"x", read_idx(images)}};
  if (Stored& x = arrays["x"]; x.sizes.size() == 3) {
    x.sizes.insert(x.sizes.begin() + 1, 1);
    x.strides.insert(x.strides.begin(), x.strides.front());
    x.pixels = x.type == at::kByte;
  }
  std::filesystem::path labels =
      images.parent_path() / std::regex_replace(images.filename().string(), images_in_name(), "labels$1idx1");
  if (labels.extension() == ".gz") labels.replace_extension();
  if (!std::filesystem::exists(labels)) labels += ".gz";
  if (std::filesystem::exists(labels)) arrays["target"] = read_idx(labels);
  return arrays;
}

}  // namespace baton
