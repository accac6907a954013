#include "driver/sample.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "runtime/io/data/length_check.h"
#include "runtime/io/safetensors/safetensors.h"

namespace baton {

void write_sample(const std::filesystem::path& data, const DataOptions& options, std::int64_t samples,
                  const std::filesystem::path& file) {
  if (data.empty()) throw UserError("there is no data to take samples from", "pass --data FILE");
  check_distinct(file, {data});
  const Dataset dataset(data, options);
  std::map<std::string, at::Tensor> arrays;
  auto varying = nlohmann::json::array();
  for (const auto& [name, type] : dataset.types()) {
    arrays[name] = dataset.range(name, 0, samples);
    for (std::size_t axis = 1; axis < type.shape.size(); ++axis) {
      if (differs_along(dataset, name, axis - 1))
        varying.push_back(nlohmann::json::array({name, axis, type.shape[axis].fixed}));
    }
    fmt::print("{}  {}\n", name, to_string(type));
  }
  write_safetensors(file, arrays, {{"varies", varying.dump()}});
  fmt::print("wrote {}\n", file.string());
}

}  // namespace baton
