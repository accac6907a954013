#include <arrow/api.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <fmt/format.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include "runtime/base/file/input_file.h"
#include "runtime/io/data/record_readers.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Fault = Cell::Fault;

constexpr std::int64_t kRecordsAtOnce = 256;

Cell numbers_in(const arrow::Array& array, std::int64_t begin, std::int64_t end,
                const std::vector<std::int64_t>& sizes) {
  using enum arrow::Type::type;
  static const std::map<arrow::Type::type, c10::ScalarType> types = {
      {UINT8, at::kByte},      {INT8, at::kChar},   {UINT16, at::kUInt16}, {INT16, at::kShort},
      {UINT32, at::kUInt32},   {INT32, at::kInt},   {UINT64, at::kUInt64}, {INT64, at::kLong},
      {HALF_FLOAT, at::kHalf}, {FLOAT, at::kFloat}, {DOUBLE, at::kDouble}};
  if (begin == end) return {.numbers = at::empty({0})};
  if (array.type_id() == BOOL) {
    const at::Tensor truths = at::empty(sizes, at::kBool);
    for (std::int64_t index = begin; index < end; ++index)
      truths.mutable_data_ptr<bool>()[index - begin] =
          static_cast<const arrow::BooleanArray&>(array).Value(index);
    return {.numbers = truths};
  }
  const auto type = types.find(array.type_id());
  if (type == types.end())
    return {.fault = arrow::is_string(array.type_id()) || array.type_id() == STRING_VIEW ? Fault::text
                                                                                         : Fault::other};
  const auto* start = array.data()->GetValues<char>(1, (array.offset() + begin) * array.type()->byte_width());
  const at::Tensor numbers = at::from_blob(const_cast<char*>(start), sizes, type->second);
  // Python's floats are saved as doubles, and become float32 in PyTorch.
  if (type->second == at::kDouble) return {.numbers = numbers.to(at::kFloat)};
  return {.numbers = c10::isBarebonesUnsignedType(type->second) ? numbers.to(at::kLong) : numbers};
}

/// The items from `begin` to `end`, which make up a block of `sizes`.
Cell cell_of(const arrow::Array& array, std::int64_t begin, std::int64_t end,
             std::vector<std::int64_t> sizes) {
  for (std::int64_t index = begin; index < end && array.null_count() > 0; ++index) {
    if (array.IsNull(index)) return {.fault = sizes.empty() ? Fault::missing : Fault::other};
  }
  const auto descend = [&](const auto& lists) -> Cell {
    if (begin == end) return {.numbers = at::empty({0})};
    sizes.push_back(lists.value_length(begin));
    for (std::int64_t index = begin; index < end; ++index) {
      if (lists.value_length(index) != sizes.back()) return {.fault = Fault::uneven};
    }
    const std::int64_t first = lists.value_offset(begin);
    return cell_of(*lists.values(), first, first + ((end - begin) * sizes.back()), sizes);
  };
  switch (array.type_id()) {
    case arrow::Type::LIST:
      return descend(static_cast<const arrow::ListArray&>(array));
    case arrow::Type::LARGE_LIST:
      return descend(static_cast<const arrow::LargeListArray&>(array));
    case arrow::Type::FIXED_SIZE_LIST:
      return descend(static_cast<const arrow::FixedSizeListArray&>(array));
    case arrow::Type::EXTENSION:
      return cell_of(*static_cast<const arrow::ExtensionArray&>(array).storage(), begin, end, sizes);
    default:
      return numbers_in(array, begin, end, sizes);
  }
}

class TableFile {
 public:
  TableFile(const fs::path& path, RecordWriter& writer) : path_(path), writer_(writer) {
    const InputFile checked(path, "check the path");
    writer.begin_file(path, "record");
  }

  void require(const arrow::Status& status) const {
    if (!status.ok())
      throw UserError(fmt::format("cannot read {}: {}", path_.string(), status.message()),
                      "copy or save it again");
  }

  template <typename Value>
  Value value_of(arrow::Result<Value> result) const {
    require(result.status());
    return std::move(result).ValueUnsafe();
  }

  std::shared_ptr<arrow::io::RandomAccessFile> open() const {
    return value_of(arrow::io::MemoryMappedFile::Open(path_.string(), arrow::io::FileMode::READ));
  }

  void copy(const arrow::RecordBatch& batch) {
    require(batch.ValidateFull());
    const std::vector<std::shared_ptr<arrow::Array>>& columns = batch.columns();
    for (std::int64_t row = 0; row < batch.num_rows(); ++row) {
      writer_.begin_record(++records_);
      for (int column = 0; column < batch.num_columns(); ++column)
        writer_.add(batch.column_name(column), cell_of(*columns[column], row, row + 1, {}));
    }
  }

  void copy(arrow::RecordBatchReader& batches) {
    while (const std::shared_ptr<arrow::RecordBatch> batch = value_of(batches.Next())) copy(*batch);
  }

 private:
  const fs::path& path_;
  RecordWriter& writer_;
  std::int64_t records_ = 0;
};

}  // namespace

void read_parquet(const fs::path& path, RecordWriter& writer) {
  TableFile file(path, writer);
  try {
    const std::unique_ptr<parquet::arrow::FileReader> reader =
        file.value_of(parquet::arrow::OpenFile(file.open(), arrow::system_memory_pool()));
    reader->set_batch_size(kRecordsAtOnce);
    for (int group = 0; group < reader->num_row_groups(); ++group)
      file.copy(*file.value_of(reader->GetRecordBatchReader({group})));
  } catch (const parquet::ParquetException& error) {
    file.require(arrow::Status::IOError(error.what()));
  }
}

void read_arrow(const fs::path& path, RecordWriter& writer) {
  TableFile file(path, writer);
  arrow::ipc::IpcReadOptions options;
  options.use_threads = false;
  const auto indexed = arrow::ipc::RecordBatchFileReader::Open(file.open(), options);
  if (!indexed.ok())
    return file.copy(*file.value_of(arrow::ipc::RecordBatchStreamReader::Open(file.open(), options)));
  for (int batch = 0; batch < (*indexed)->num_record_batches(); ++batch)
    file.copy(*file.value_of((*indexed)->ReadRecordBatch(batch)));
}

}  // namespace baton
