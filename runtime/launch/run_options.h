#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace baton {

/// The flags of `baton run`. flag_table.h names and explains each.
struct RunOptions {
  std::filesystem::path data;
  std::filesystem::path out = "run";
  bool overwrite = false;

  std::string optimizer = "sgd";
  double learning_rate = 1e-3;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::vector<double> betas;
  std::optional<double> eps;
  std::optional<double> clip_norm;

  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> epochs;
  bool drop_last = false;
  bool no_shuffle = false;
  std::uint64_t seed = 0;

  std::optional<std::int64_t> save_every;
  int keep = 2;
  bool resume = false;
  std::filesystem::path init_from;
  int max_restarts = 0;

  int nodes = 1;
  std::optional<int> node_rank;
  std::string rendezvous;
  double timeout = 300;
  std::string transport = "shm";
  std::optional<int> threads;

  bool quiet = false;
  std::filesystem::path trace;
};

}  // namespace baton
