#pragma once

#include <filesystem>
#include <optional>

#include "runtime/io/data/source.h"

namespace baton {

/// The arrays of a file or folder as the model gets them. All have the same number of samples, at least one.
class Dataset {
 public:
  explicit Dataset(const std::filesystem::path& path, const DataOptions& options = {});
  /// Of arrays that are in memory. `name` stands for the path in messages.
  Dataset(const std::string& name, Source source, DataOptions options);

  const std::filesystem::path& path() const { return path_; }
  const DataOptions& options() const { return options_; }
  std::int64_t samples() const { return samples_; }
  /// By name. The first axis of each is `n`.
  const std::map<std::string, TensorType>& types() const { return types_; }
  const std::vector<std::string>& classes() const { return source_.classes; }
  const std::vector<std::string>& columns() const { return source_.columns; }
  const std::vector<std::string>& warnings() const { return source_.warnings; }

  /// Throws a UserError if the file has an array of that name that cannot be trained on.
  void refuse_if_unusable(const std::string& name) const;
  /// Those that stay mapped.
  const std::vector<FileStamp>& files() const { return source_.files; }

  /// A new tensor. With a `seed`, images are cropped and flipped as the options say. Any thread may call it.
  at::Tensor gather(const std::string& name, IndexSpan samples,
                    std::optional<std::uint64_t> seed = std::nullopt) const;
  /// The `count` samples from `first` on, or as many as there are.
  at::Tensor range(const std::string& name, std::int64_t first, std::int64_t count) const;
  bool is_ragged(const std::string& name) const { return source_.arrays.at(name)->is_ragged(); }
  std::vector<std::int64_t> sizes_of(const std::string& name, std::int64_t sample) const;
  /// Such as `line 3 of samples.jsonl`, where the samples are records, and else empty.
  std::string place_of(const std::string& name, std::int64_t sample) const {
    return source_.arrays.at(name)->place_of(sample);
  }
  bool is_slow(const std::string& name) const;
  /// As it is stored.
  const Array& array(const std::string& name) const { return *source_.arrays.at(name); }

 private:
  void count_samples();
  void find_images();
  std::string array_named_by(const std::string& binding) const;

  std::filesystem::path path_;
  DataOptions options_;
  Source source_;
  std::int64_t samples_ = 0;
  std::map<std::string, TensorType> types_;
  /// The array that the transforms apply to, if any.
  const Array* images_ = nullptr;
};

}  // namespace baton
