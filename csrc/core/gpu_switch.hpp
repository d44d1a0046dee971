// Detects that a CPU fit takes longer than device="auto" estimated, and should restart on a GPU.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>

namespace cusvm {

// Accumulates the time that a GPU would have saved, at the rates given by
// engine/devices/_cost_model.py. Every term is counted work that depends only on the data, and none
// is negative, so whether a fit reaches the limit depends on neither the thread count nor timing.
class GpuSwitch {
 public:
  // `on_limit` is called once, from any thread. It ends the fit by throwing.
  GpuSwitch(double seconds_per_cycle, double seconds_per_step, double limit_seconds,
            std::function<void()> on_limit)
      : seconds_per_cycle_(seconds_per_cycle),
        seconds_per_step_(seconds_per_step),
        limit_nanoseconds_(to_nanoseconds(limit_seconds)),
        on_limit_(std::move(on_limit)) {}

  // Records `cycles` CPU cycles for kernel values and the gradient, and `step_count` SMO steps.
  void add(double cycles, int step_count = 0) {
    add_nanoseconds(to_nanoseconds(cycles * seconds_per_cycle_ + step_count * seconds_per_step_));
  }

  // Records `cycles` for each of `item_count` items. The total does not depend on how the items are
  // divided among threads.
  void add_each(int64_t item_count, double cycles) {
    add_nanoseconds(item_count * to_nanoseconds(cycles * seconds_per_cycle_));
  }

 private:
  // Unlike a floating-point sum, a sum of integers does not depend on the order.
  static int64_t to_nanoseconds(double seconds) { return int64_t(std::max(seconds, 0.0) * 1e9); }

  void add_nanoseconds(int64_t nanoseconds) {
    const int64_t previous_total =
        total_nanoseconds_.fetch_add(nanoseconds, std::memory_order_relaxed);
    if (previous_total <= limit_nanoseconds_ && previous_total + nanoseconds > limit_nanoseconds_) {
      on_limit_();
    }
  }

  const double seconds_per_cycle_, seconds_per_step_;
  const int64_t limit_nanoseconds_;
  const std::function<void()> on_limit_;
  std::atomic<int64_t> total_nanoseconds_{0};
};

}  // namespace cusvm
