// A thread pool that exists for one call into the extension, so no threads are lost in a fork.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace cusvm {

// libc++ before version 18 has no fetch_add for std::atomic<double>.
inline void add_atomically(std::atomic<double>& sum, double term) {
  double expected = sum.load(std::memory_order_relaxed);
  while (!sum.compare_exchange_weak(expected, expected + term, std::memory_order_relaxed)) continue;
}

// Loops may be nested: threads that find no more outer tasks join the inner loops of other threads.
class ThreadPool {
 public:
  // Called on the thread that created the pool, with the completed fraction of the work. It cancels
  // the work by throwing.
  using Monitor = std::function<void(double)>;

  explicit ThreadPool(int thread_count, Monitor monitor = {});
  ~ThreadPool();

  int size() const { return size_; }

  // Returns the index of the current thread, in [0, size()). The thread that created the pool is 0.
  int thread_id() const;

  // Runs task(0) ... task(count - 1), started in that order. Rethrows a task's exception.
  void run_tasks(int count, const std::function<void(int)>& task);

  // Runs body(begin, end) over a partition of [0, count) into chunks whose length is a multiple of
  // `alignment`. One item costs about `cycles_per_item`. The partition depends on the load, so
  // results must not depend on it.
  template <class Body>
  void parallel_for(int64_t count, double cycles_per_item, Body body, int alignment = 1) {
    const int64_t chunk_length = choose_chunk_length(count, cycles_per_item, alignment);
    if (count <= chunk_length) return body(int64_t{0}, count);
    run_tasks(int((count + chunk_length - 1) / chunk_length),
              [&](int i) { body(i * chunk_length, std::min(count, (i + 1) * chunk_length)); });
  }

  // Throws if the call has been cancelled or has failed elsewhere. Long tasks call it often.
  void throw_if_cancelled();

  void add_progress(double fraction) { add_atomically(progress_, fraction); }

 private:
  struct Loop;
  using Clock = std::chrono::steady_clock;

  int64_t choose_chunk_length(int64_t count, double cycles_per_item, int alignment) const;
  void spawn_workers(int worker_count);
  void run_remaining_tasks(Loop& loop);
  bool try_join_loop();
  void record_failure();
  void run_loops_until(const std::function<bool()>& is_finished);

  const int size_;
  const Monitor monitor_;
  const std::thread::id owner_id_ = std::this_thread::get_id();
  Clock::time_point last_report_time_ = Clock::now();
  int loop_depth_ = 0;  // the nesting depth of the creating thread's loops
  std::atomic<bool> has_workers_{false};

  std::mutex mutex_;
  std::vector<std::thread> workers_;
  std::vector<Loop*> loops_;
  std::exception_ptr failure_;
  std::atomic<int> open_loop_count_{0};
  std::atomic<int> busy_thread_count_{1};
  std::atomic<bool> has_failed_{false};
  std::atomic<bool> is_stopping_{false};
  std::atomic<double> progress_{0};
};

}  // namespace cusvm
