#include "passes/cost/device.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <ranges>

#include "passes/cost/json_file.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

constexpr int kVersion = 1;
/// Keeps every sum and product of the figures finite.
constexpr double kLeastFigure = 1e-15;
constexpr double kMostFigure = 1e21;

/// An SXM board with 80 GB or more, in a node of eight with a network card for each. The rates are those of
/// NVIDIA's data sheets, without sparsity and in one direction. `sustained` is fitted to a published run, and
/// the rest are estimates.
DeviceDescription gpu(double float32, double half, double sustained, double memory, double nvlink,
                      double network) {
  return {.flops_per_second = float32,
          .bf16_flops_per_second = half,
          .fp16_flops_per_second = half,
          .sustained_share = sustained,
          .half_rate_side = 64,
          .bytes_per_second = memory,
          .operation_seconds = 6e-6,
          .link = {8e-6, nvlink},
          .network = {15e-6, network},
          .devices_per_node = 8,
          .waiting_share = 0.02};
}

const std::map<std::string, DeviceDescription> kGpus = {
    {"a100", gpu(19.5e12, 312e12, 0.85, 2.039e12, 300e9, 25e9)},
    {"h100", gpu(67e12, 989e12, 0.68, 3.35e12, 450e9, 50e9)},
    {"h200", gpu(67e12, 989e12, 0.68, 4.8e12, 450e9, 50e9)}};

/// A file that gives only the general figure means it for the special cases too.
void spread_general_figures(const nlohmann::json& file, DeviceDescription& device) {
  const auto follow = [&](const char* general, const char* special, double& field, double value) {
    if (file.contains(general) && !file.contains(special)) field = value;
  };
  follow("flops_per_second", "bf16_flops_per_second", device.bf16_flops_per_second, device.flops_per_second);
  follow("flops_per_second", "fp16_flops_per_second", device.fp16_flops_per_second, device.flops_per_second);
  follow("flops_per_second", "sustained_share", device.sustained_share, 1);
  follow("link_seconds", "network_seconds", device.network.seconds, device.link.seconds);
  follow("link_bytes_per_second", "network_bytes_per_second", device.network.bytes_per_second,
         device.link.bytes_per_second);
}

/// One rank's part of its node's network.
Link own_network(const DeviceDescription& device) {
  const double share =
      device.network_cards > 0 ? device.network_cards / device.devices_per_node.value_or(1) : 1;
  return {device.network.seconds, std::min(1.0, share) * device.network.bytes_per_second, true};
}

/// A group that does not divide a node straddles some.
std::int64_t members_in_a_node(const DeviceDescription& device, int members, std::int64_t stride) {
  if (members == 1 || !device.devices_per_node || *device.devices_per_node % (members * stride) == 0)
    return members;
  return std::clamp<std::int64_t>(*device.devices_per_node / stride, 1, members - 1);
}

DeviceDescription read_description(const std::filesystem::path& path, DeviceDescription device) {
  const std::map<std::string, double*> fields = {
      {"flops_per_second", &device.flops_per_second},
      {"bf16_flops_per_second", &device.bf16_flops_per_second},
      {"fp16_flops_per_second", &device.fp16_flops_per_second},
      {"sustained_share", &device.sustained_share},
      {"half_rate_side", &device.half_rate_side},
      {"bytes_per_second", &device.bytes_per_second},
      {"operation_seconds", &device.operation_seconds},
      {"link_seconds", &device.link.seconds},
      {"link_bytes_per_second", &device.link.bytes_per_second},
      {"network_seconds", &device.network.seconds},
      {"network_bytes_per_second", &device.network.bytes_per_second},
      {"network_cards", &device.network_cards},
      {"waiting_share", &device.waiting_share}};
  const std::string help =
      fmt::format("pass one of {}, or write a JSON object with positive numbers for any of {}",
                  fmt::join(std::views::keys(kGpus), ", "), fmt::join(std::views::keys(fields), ", "));
  const nlohmann::json file = read_json_object(path, "device description", help);
  for (const auto& [key, value] : file.items()) {
    if (key == "version") {
      if (value == kVersion) continue;
      throw UserError(fmt::format("{} has the version {:.100}, but this Baton reads version {}",
                                  path.string(), json_text(value), kVersion),
                      help);
    }
    const auto field = fields.find(key);
    if (field == fields.end())
      throw UserError(fmt::format("{} has the unknown key '{:.100}'", path.string(), key), help);
    if (!value.is_number() || value < kLeastFigure || value > kMostFigure) {
      throw UserError(fmt::format("'{}' in {} is {:.100}, but must be a number from {} to {}", key,
                                  path.string(), json_text(value), kLeastFigure, kMostFigure),
                      help);
    }
    *field->second = value;
  }
  spread_general_figures(file, device);
  return device;
}

}  // namespace

double Link::message_seconds(std::int64_t bytes) const {
  return seconds + (static_cast<double>(bytes) / bytes_per_second);
}

double Link::ring_seconds(std::int64_t bytes, int ranks) const {
  return (ranks - 1.0) / ranks * static_cast<double>(bytes) / bytes_per_second;
}

double DeviceDescription::peak_for(DType dtype) const {
  if (dtype == DType::bf16) return bf16_flops_per_second;
  return dtype == DType::f16 ? fp16_flops_per_second : flops_per_second;
}

Links DeviceDescription::links_for(int stages, int replicas, int tensor_parallel, int expert_parallel) const {
  if (!devices_per_node || std::int64_t{stages} * replicas * tensor_parallel <= *devices_per_node)
    return {link, link, link};
  return {own_network(*this), ring_among(replicas, tensor_parallel),
          ring_among(replicas / expert_parallel, std::int64_t{tensor_parallel} * expert_parallel)};
}

Link DeviceDescription::ring_among(int members, std::int64_t stride) const {
  const std::int64_t near = members_in_a_node(*this, members, stride);
  if (near == members) return link;
  Link ring = own_network(*this);
  ring.bytes_per_second = std::min(link.bytes_per_second, static_cast<double>(near) * ring.bytes_per_second);
  return ring;
}

double DeviceDescription::all_to_all_seconds(std::int64_t bytes, int members, std::int64_t stride) const {
  const std::int64_t near = members_in_a_node(*this, members, stride);
  const std::int64_t each = bytes / members;
  return std::max(link.message_seconds(each * (near - 1)),
                  near == members ? 0 : own_network(*this).message_seconds(each * (members - near)));
}

DeviceDescription default_description(const std::string& device) {
  if (device == "cuda") return kGpus.at("a100");
  return {.flops_per_second = 100e9,
          .bf16_flops_per_second = 100e9,
          .fp16_flops_per_second = 100e9,
          .half_rate_side = 6,
          .bytes_per_second = 25e9,
          .operation_seconds = 2e-6,
          .link = {5e-6, 5e9},
          .network = {50e-6, 1.25e9},
          .network_cards = 1,
          .waiting_share = 0.15};
}

DeviceDescription find_description(const std::filesystem::path& name, const DeviceDescription& defaults) {
  std::string lower_case = name.string();
  std::ranges::transform(lower_case, lower_case.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  std::error_code ignored;
  const bool built_in = kGpus.contains(lower_case) && !std::filesystem::is_regular_file(name, ignored);
  return built_in ? kGpus.at(lower_case) : read_description(name, defaults);
}

}  // namespace baton
