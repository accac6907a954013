#pragma once

#include <c10/core/Device.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <string>

#include "runtime/engine/gpu/emulation.h"

namespace baton {

/// The time that a rank spends in each operator. It is printed when the profile is destroyed.
class Profile {
 public:
  struct Entry {
    std::chrono::steady_clock::duration time{};
    std::int64_t calls = 0;
    c10::Device device = c10::kCPU;
  };

  /// Adds its lifetime to an entry, if there is one.
  class Timer {
   public:
    explicit Timer(Entry* entry) : entry_(entry) {
      if (entry_ != nullptr) start_ = now();
    }
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() {
      if (entry_ == nullptr) return;
      entry_->time += now() - start_;
      ++entry_->calls;
    }

   private:
    /// Once the device has done all that it was given.
    std::chrono::steady_clock::time_point now() const;

    Entry* entry_;
    std::chrono::steady_clock::time_point start_;
  };

  /// BATON_PROFILE=1 turns it on, and BATON_PROFILE=shapes also tells operands' shapes apart.
  Profile(int rank, c10::Device device, bool emulates);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// Null while profiling is off.
  Entry* entry(const std::string& name, const std::string& shapes = "");
  /// Calling it again with the same number does nothing.
  void begin_step(std::int64_t number);

 private:
  int rank_;
  c10::Device device_;
  bool emulates_;
  /// At the start of the first step that counts, and of the latest.
  EmulatedCosts first_costs_;
  EmulatedCosts last_costs_;
  std::string mode_;
  std::int64_t steps_ = 0;
  std::int64_t number_ = 0;
  bool warm_ = false;
  std::map<std::string, Entry> entries_;
};

}  // namespace baton
