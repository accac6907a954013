#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "runtime/program/types.h"

namespace baton {

/// One direction of a connection between two ranks.
struct Link {
  double seconds = 0;
  double bytes_per_second = 0;
  /// Whether it leaves a node. What runs at the same time on links of one kind shares them.
  bool is_network = false;

  double message_seconds(std::int64_t bytes) const;
  /// Of an all-gather or a reduce-scatter in a ring. An all-reduce is one of each.
  double ring_seconds(std::int64_t bytes, int ranks) const;
};

/// The links that a layout's messages take.
struct Links {
  Link between_stages;
  Link between_replicas;
  /// Between the replicas that have the same experts.
  Link between_twins;
};

/// The speed of what one rank runs on, and of its links to other ranks.
struct DeviceDescription {
  /// The peaks of a matmul.
  double flops_per_second = 0;
  double bf16_flops_per_second = 0;
  double fp16_flops_per_second = 0;
  /// How much of its peak a large matmul reaches.
  double sustained_share = 1;
  /// A matmul with one side this short runs at half that rate.
  double half_rate_side = 0;
  double bytes_per_second = 0;
  /// What even the smallest operation takes.
  double operation_seconds = 0;
  /// Within a node, and between nodes.
  Link link;
  Link network;
  /// Nothing where all ranks are in one node.
  std::optional<int> devices_per_node;
  /// How many of `network` a node has, for all its ranks to share. 0 is one for each.
  double network_cards = 0;
  /// How much longer ranks compute that wait for each other in every layer.
  double waiting_share = 0;

  double peak_for(DType dtype) const;
  /// The tensor ranks of a replica are neighbours. Replicas exchange the most after them, so they are taken
  /// to be next.
  Links links_for(int stages, int replicas, int tensor_parallel, int expert_parallel) const;

  // In the next two, `members` ranks that lie `stride` apart exchange, while all other such groups do the
  // same.

  /// A ring that spans nodes leaves each through the cards of all its members there.
  Link ring_among(int members, std::int64_t stride) const;
  /// Each member sends `bytes` evenly to all.
  double all_to_all_seconds(std::int64_t bytes, int members, std::int64_t stride) const;
};

/// For "cpu", one core with shared memory between ranks. For "cuda", an A100.
DeviceDescription default_description(const std::string& device);

/// `name` is a built-in GPU's or a file's. Keys that a file leaves out keep the values of `defaults`.
DeviceDescription find_description(const std::filesystem::path& name, const DeviceDescription& defaults);

}  // namespace baton
