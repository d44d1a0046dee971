#include "core/thread_pool.hpp"

#include <system_error>

#include "core/host_device.hpp"
#include "core/sleep.hpp"

namespace cusvm {
namespace {

using namespace std::chrono_literals;

// Idle threads spin for longer than the serial part of an outer iteration, because waking a
// sleeping thread costs as much as that part.
constexpr auto kSpinTime = 1ms;
constexpr auto kSleepTime = 100us;
constexpr auto kReportInterval = 50ms;
// A chunk must cost more than passing it to a running thread, or than starting a thread.
constexpr double kMinChunkCycles = 3e4;
constexpr double kMinCyclesToSpawn = 4e5;
// Bounds the latency of cancellation, and leaves chunks for threads that become idle later.
constexpr double kMaxChunkCycles = 5e7;
constexpr int kChunksPerThread = 2;

thread_local int worker_id = 0;

}  // namespace

struct ThreadPool::Loop {
  const std::function<void(int)>& task;
  const int task_count;
  std::atomic<int> next_task{0};
  std::atomic<int> worker_count{0};
};

ThreadPool::ThreadPool(int thread_count, Monitor monitor)
    : size_(std::max(thread_count, 1)), monitor_(std::move(monitor)) {}

ThreadPool::~ThreadPool() {
  is_stopping_ = true;
  for (std::thread& worker : workers_) worker.join();
}

// A worker of one pool may be the owner of another pool.
int ThreadPool::thread_id() const {
  return std::this_thread::get_id() == owner_id_ ? 0 : worker_id;
}

int64_t ThreadPool::choose_chunk_length(int64_t count, double cycles_per_item,
                                        int alignment) const {
  const double total_cycles = double(count) * cycles_per_item;
  const int idle_count = size_ - busy_thread_count_.load(std::memory_order_relaxed);

  const double max_chunk_count =
      total_cycles / (has_workers_ ? kMinChunkCycles : kMinCyclesToSpawn);
  double chunk_count =
      idle_count > 0 ? std::min<double>(max_chunk_count, kChunksPerThread * (idle_count + 1)) : 1;
  if (chunk_count > idle_count + 1) {
    chunk_count = int(chunk_count) / (idle_count + 1) * (idle_count + 1);
  }
  chunk_count = std::clamp(std::max(chunk_count, total_cycles / kMaxChunkCycles), 1.0, 1e9);
  return std::max<int64_t>(round_up(ceil_div(count, int(chunk_count)), alignment), 1);
}

void ThreadPool::run_tasks(int count, const std::function<void(int)>& task) {
  if (count == 1) return task(0);
  Loop loop{task, count};
  {
    std::lock_guard lock(mutex_);
    spawn_workers(std::min(size_, busy_thread_count_ + count - 1) - 1);
    loops_.push_back(&loop);
    ++open_loop_count_;
  }
  const bool is_owner = std::this_thread::get_id() == owner_id_;
  if (is_owner) ++loop_depth_;
  run_remaining_tasks(loop);
  {
    std::lock_guard lock(mutex_);
    std::erase(loops_, &loop);
    --open_loop_count_;
  }
  if (is_owner && loop_depth_ == 1) {
    --busy_thread_count_;
    run_loops_until([&] { return loop.worker_count == 0; });
    ++busy_thread_count_;
  }
  while (loop.worker_count > 0) std::this_thread::yield();
  if (is_owner) --loop_depth_;
  if (has_failed_) std::rethrow_exception(failure_);
}

void ThreadPool::throw_if_cancelled() {
  if (has_failed_) std::rethrow_exception(failure_);
  if (!monitor_ || std::this_thread::get_id() != owner_id_) return;
  if (Clock::now() - last_report_time_ < kReportInterval) return;
  monitor_(progress_.load(std::memory_order_relaxed));
  last_report_time_ = Clock::now();
}

void ThreadPool::spawn_workers(int worker_count) {
  try {
    while (int(workers_.size()) < worker_count) {
      workers_.emplace_back([this, id = int(workers_.size()) + 1] {
        worker_id = id;
        run_loops_until([this] { return is_stopping_.load(); });
      });
      has_workers_ = true;
    }
  } catch (const std::system_error&) {
    // The system's thread limit has been reached. The existing threads do the work.
  }
}

void ThreadPool::run_remaining_tasks(Loop& loop) {
  try {
    for (int i; (i = loop.next_task++) < loop.task_count;) {
      throw_if_cancelled();
      loop.task(i);
    }
  } catch (...) {
    loop.next_task = loop.task_count;
    record_failure();
  }
}

void ThreadPool::record_failure() {
  std::lock_guard lock(mutex_);
  if (has_failed_) return;
  failure_ = std::current_exception();
  has_failed_ = true;
}

bool ThreadPool::try_join_loop() {
  if (open_loop_count_.load(std::memory_order_relaxed) == 0) return false;
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  const auto open_loop =
      std::ranges::find_if(loops_, [](Loop* loop) { return loop->next_task < loop->task_count; });
  if (open_loop == loops_.end()) return false;
  Loop& loop = **open_loop;
  ++loop.worker_count;
  ++busy_thread_count_;
  lock.unlock();
  run_remaining_tasks(loop);
  --busy_thread_count_;
  --loop.worker_count;
  return true;
}

void ThreadPool::run_loops_until(const std::function<bool()>& is_finished) {
  for (auto last_work_time = Clock::now(); !is_finished();) {
    if (try_join_loop()) {
      last_work_time = Clock::now();
    } else if (Clock::now() - last_work_time < kSpinTime) {
      std::this_thread::yield();
    } else {
      sleep_for(kSleepTime);
      try {
        if (!has_failed_) throw_if_cancelled();
      } catch (...) {
        record_failure();
      }
    }
  }
}

}  // namespace cusvm
