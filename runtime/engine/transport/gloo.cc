#include "runtime/engine/transport/gloo.h"

#include <cstdlib>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace baton {

BackendFactory gloo_backend(const std::string& address) {
  return [address](const c10::intrusive_ptr<c10d::Store>& store, int rank, int ranks) {
    using c10d::ProcessGroupGloo;
    auto options = ProcessGroupGloo::Options::create(kLongestMessageWait);
    const char* interfaces =
        address.starts_with("127.") || address == "::1" ? nullptr : std::getenv("GLOO_SOCKET_IFNAME");
    const std::string named = interfaces == nullptr ? "" : interfaces;
    options->devices = {named.empty()
                            ? ProcessGroupGloo::createDeviceForHostname(address)
                            : ProcessGroupGloo::createDeviceForInterface(named.substr(0, named.find(',')))};
    options->threads = 1;
    return c10::make_intrusive<ProcessGroupGloo>(store, rank, ranks, options);
  };
}

}  // namespace baton
