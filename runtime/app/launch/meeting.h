#pragma once

#include <chrono>
#include <nlohmann/json.hpp>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

#include "runtime/app/job/run_options.h"
#include "runtime/app/launch/placement.h"
#include "runtime/base/host/network.h"

namespace baton {

/// Where ranks that different launchers started tell each other who they are: c10d's store.
class Meeting {
 public:
  /// Throws if the store cannot be reached within the time-out.
  Meeting(const Placement& place, const RunOptions& options);

  const c10::intrusive_ptr<c10d::Store>& store() const { return store_; }
  /// The numeric addresses of this host and of the store's, on the way between them.
  const std::string& own_address() const { return own_address_; }
  const std::string& store_address() const { return store_address_; }

  /// Gives all ranks' contributions to one round. Throws, naming them, if some do not come in time.
  std::vector<nlohmann::json> exchange(const std::string& round, const nlohmann::json& own);
  /// Before a failure that all ranks see: keeps the store up for a moment, until they have seen it.
  void disband(int present);

 private:
  void join(const Endpoint& point, Descriptor listener);
  std::int64_t hand_out_attempt(c10d::Store& lasting);
  std::int64_t ask_for_attempt(c10d::Store& lasting) const;

  Placement place_;
  double timeout_;
  /// Is set once some rank has been waited for in vain.
  bool is_late_ = false;
  c10::intrusive_ptr<c10d::Store> store_;
  std::string own_address_;
  std::string store_address_;
};

}  // namespace baton
