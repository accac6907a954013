#include "runtime/io/data/numpy.h"

#include <c10/util/strides.h>
#include <fmt/format.h>
#include <minizip/mz.h>
#include <minizip/mz_strm.h>
#include <minizip/mz_strm_os.h>
#include <minizip/mz_zip.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"
#include "runtime/base/file/mapped_tensor.h"

namespace baton {
namespace {

constexpr std::size_t kMostAxes = 32;
constexpr const char* kHowToSave = "save numeric arrays with numpy.save or numpy.savez";

[[noreturn]] void refuse(const std::string& name, std::string_view fault) {
  throw UserError(fmt::format("{} is damaged, or NumPy did not write it: {}", name, fault), kHowToSave);
}

/// The header is a Python dictionary. This gives the text from the value of `key` on.
std::string_view value_in(std::string_view header, std::string_view key, const std::string& name) {
  const std::size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  if (start == std::string_view::npos) refuse(name, fmt::format("its header has no {}", key));
  return header.substr(start);
}

void read_type(std::string_view text, const std::string& name, Stored& stored) {
  static const std::map<std::string_view, c10::ScalarType> types = {
      {"b1", at::kBool},         {"u1", at::kByte},          {"i1", at::kChar},  {"u2", at::kUInt16},
      {"i2", at::kShort},        {"u4", at::kUInt32},        {"i4", at::kInt},   {"u8", at::kUInt64},
      {"i8", at::kLong},         {"f2", at::kHalf},          {"f4", at::kFloat}, {"f8", at::kDouble},
      {"c8", at::kComplexFloat}, {"c16", at::kComplexDouble}};
  const std::string_view code = text.substr(1, text.find(text[0], 1) - 1);
  const auto found = code.empty() ? types.end() : types.find(code.substr(1));
  if (found == types.end()) {
    stored.fault.emplace(name + (code == "|O" ? " holds pickled Python objects, which Baton never loads"
                                              : " holds text, records or dates, and no plain numbers"),
                         kHowToSave);
    return;
  }
  stored.type = found->second;
  stored.big_endian = code[0] == '>';
}

std::vector<std::int64_t> read_sizes(std::string_view text, const std::string& name) {
  std::vector<std::int64_t> sizes;
  // Python 2 wrote an L after each number.
  while ((text = text.substr(std::min(text.find_first_not_of("(, L"), text.size()))),
         !text.starts_with(')')) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), sizes.emplace_back());
    if (error != std::errc() || sizes.size() > kMostAxes) refuse(name, "its shape cannot be read");
    text = {end, text.end()};
  }
  return sizes;
}

Stored parse_npy(const std::shared_ptr<const char>& start, std::uint64_t size, const std::string& name) {
  constexpr std::size_t kBeforeLength = 8;
  const std::string_view bytes(start.get(), size);
  if (size < kBeforeLength + 4 || !bytes.starts_with("\x93NUMPY"))
    refuse(name, "it does not start as an .npy file");
  const std::size_t length_bytes = bytes[6] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &bytes[kBeforeLength], length_bytes);
  const std::uint64_t first = kBeforeLength + length_bytes + length;
  if (first > size) refuse(name, "it ends within its header");
  const std::string_view header = bytes.substr(kBeforeLength + length_bytes, length);

  Stored stored{.start = {start, start.get() + first},
                .sizes = read_sizes(value_in(header, "shape", name), name)};
  read_type(value_in(header, "descr", name), name, stored);
  if (stored.fault) return stored;
  const std::optional<std::int64_t> needed = bytes_of(stored.sizes, stored.type);
  if (!needed || std::cmp_greater(*needed, size - first)) refuse(name, "it is too short for its shape");
  const bool reversed = value_in(header, "fortran_order", name).starts_with("True");
  std::vector<std::int64_t> order = stored.sizes;
  if (reversed) std::ranges::reverse(order);
  stored.strides = at::IntArrayRef(c10::contiguous_strides(order)).vec();
  if (reversed) std::ranges::reverse(stored.strides);
  return stored;
}

class Zip {
 public:
  explicit Zip(const std::filesystem::path& path) : name_(path.string()), file_(path, kHowToSave) {
    require(mz_stream_open(stream_.get(), path.c_str(), MZ_OPEN_MODE_READ));
    require(mz_zip_open(zip_.get(), stream_.get(), MZ_OPEN_MODE_READ));
    mapping_ = file_.map();
  }

  StoredArrays arrays() const {
    StoredArrays found;
    for (int status = mz_zip_goto_first_entry(zip_.get()); status != MZ_END_OF_LIST;
         status = mz_zip_goto_next_entry(zip_.get())) {
      require(status);
      mz_zip_file* entry = nullptr;
      require(mz_zip_entry_get_info(zip_.get(), &entry));
      const std::string name = entry->filename;
      if (!name.ends_with(".npy")) continue;
      const std::int64_t size = entry->uncompressed_size;
      found[name.substr(0, name.size() - 4)] =
          parse_npy(contents(*entry), size, fmt::format("'{}' in {}", name, name_));
    }
    return found;
  }

 private:
  void require(int status) const {
    if (status != MZ_OK) refuse(name_, "it is no whole zip archive");
  }

  std::shared_ptr<const char> contents(const mz_zip_file& entry) const {
    const std::int64_t size = entry.uncompressed_size;
    const bool stored = entry.compression_method == MZ_COMPRESS_METHOD_STORE;
    if ((!stored && entry.compression_method != MZ_COMPRESS_METHOD_DEFLATE) ||
        (entry.flag & MZ_ZIP_FLAG_ENCRYPTED) != 0) {
      refuse(name_, "it is encrypted, or packed in another way than NumPy's");
    }
    require(mz_zip_entry_read_open(zip_.get(), stored ? 1 : 0, nullptr));
    if (stored) {
      const std::int64_t offset = mz_stream_tell(stream_.get());
      mz_zip_entry_close(zip_.get());
      if (!file_.contains(offset, size)) refuse(name_, "an array lies outside the file");
      return {mapping_, mapping_.get() + offset};
    }
    const std::shared_ptr<char> room = room_to_inflate(size, static_cast<std::int64_t>(file_.size()), name_);
    for (std::int64_t done = 0; done < size;) {
      const int count = mz_zip_entry_read(zip_.get(), room.get() + done,
                                          static_cast<int>(std::min<std::int64_t>(size - done, 1 << 30)));
      if (count <= 0) refuse(name_, "an array cannot be unpacked");
      done += count;
    }
    require(mz_zip_entry_close(zip_.get()));
    return room;
  }

  std::string name_;
  InputFile file_;
  std::shared_ptr<const char> mapping_;
  std::shared_ptr<void> stream_{mz_stream_os_create(), [](void* stream) {
                                  mz_stream_close(stream);
                                  mz_stream_delete(&stream);
                                }};
  std::shared_ptr<void> zip_{mz_zip_create(), [](void* zip) {
                               mz_zip_close(zip);
                               mz_zip_delete(&zip);
                             }};
};

}  // namespace

Stored read_npy(const std::filesystem::path& path) {
  const InputFile file(path, kHowToSave);
  if (file.size() == 0) refuse(path.string(), "it is empty");
  return parse_npy(file.map(), file.size(), path.string());
}

StoredArrays read_npz(const std::filesystem::path& path) { return Zip(path).arrays(); }

}  // namespace baton
