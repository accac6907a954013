#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/io/data/options.h"

namespace baton {

/// The flags of `baton run`. flag_table.h names and explains each.
struct RunOptions {
  std::filesystem::path data;
  DataOptions reading;
  std::filesystem::path out = "run";
  bool overwrite = false;

  /// A Job fills in these two, unless the artifact has an optimizer.
  std::string optimizer;
  std::optional<double> learning_rate;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::vector<double> betas;
  std::optional<double> eps;
  std::optional<double> clip_norm;
  std::vector<std::string> no_decay;
  std::vector<std::string> groups;
  std::int64_t warmup = 0;
  std::string lr_schedule = "constant";
  std::optional<std::int64_t> decay_every;
  double decay_factor = 0.1;

  std::filesystem::path val_data;
  std::optional<double> val_split;
  std::optional<std::int64_t> val_every;
  std::optional<std::int64_t> patience;
  bool eval = false;
  std::filesystem::path predictions;

  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> epochs;
  bool drop_last = false;
  bool no_shuffle = false;
  std::uint64_t seed = 0;

  std::optional<std::int64_t> save_every;
  double save_minutes = 30;
  int keep = 2;
  bool resume = false;
  std::vector<std::string> init_from;
  bool only_trained = false;
  int max_restarts = 0;

  int nodes = 1;
  std::optional<int> node_rank;
  std::string rendezvous;
  double timeout = 300;
  std::string transport = "shm";
  std::optional<int> threads;

  bool no_codegen = false;
  bool cuda_graphs = false;
  bool emulate_gpu = false;
  bool quiet = false;
  std::int64_t log_every = 20;
  std::filesystem::path trace;

  std::filesystem::path caller;
  std::optional<std::int64_t> fed_batches;
  bool fed_validation = false;
  std::string validation_checksum;
  std::optional<std::int64_t> fed_samples;
  bool recompiled = false;
  bool commanded = false;

  /// No flag: the size of the trained.onnx that the command writes after the run, if it does.
  std::int64_t onnx_bytes = 0;
};

}  // namespace baton
