#pragma once

#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <functional>
#include <memory>

#include "runtime/engine/transport/transport.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace baton {

/// The supervisor tells a slow peer from a lost one, which a time limit on one message cannot.
inline constexpr std::chrono::days kLongestMessageWait{20};

/// Makes the backend of one group of ranks.
using BackendFactory = std::function<c10::intrusive_ptr<c10d::Backend>(const c10::intrusive_ptr<c10d::Store>&,
                                                                       int rank, int ranks)>;

/// Joins the ranks that share `store`, and blocks until they all have. Failures are thrown as PeerLost.
std::unique_ptr<Transport> backend_transport(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                             int ranks, BackendFactory factory);

}  // namespace baton
