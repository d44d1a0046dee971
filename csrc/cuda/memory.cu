#include <cstring>
#include <map>
#include <memory>

#include "cuda/device.hpp"
#include "cuda/memory.cuh"

namespace cusvm::cuda {
namespace {

// A memory pool keeps at most 1 / kIdleMemoryDivisor of its GPU's memory idle, and frees the rest
// for other libraries.
constexpr size_t kIdleMemoryDivisor = 16;
constexpr size_t kMaxIdleAllocations = 256;
// Large enough for the full bus bandwidth, and small enough to pin in a few milliseconds.
constexpr size_t kHalfBytes = size_t{8} << 20;
constexpr double kCyclesToCopyByte = 0.4;

// A double buffer of pinned memory: the host fills one half while the GPU reads the other.
class StagingBuffer {
 public:
  StagingBuffer() {
    for (cudaEvent_t& event : read_events_) {
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    }
    check(cudaMallocHost(reinterpret_cast<void**>(&memory_), 2 * kHalfBytes));
  }

  // Returns up to `requested_bytes` of the buffer. The copies from all previously returned spans
  // must already be queued.
  std::span<std::byte> reserve(size_t requested_bytes) {
    if (used_bytes_ == kHalfBytes) {
      check_async(cudaEventRecord(read_events_[half_], cudaStreamPerThread));
      half_ = 1 - half_;
      used_bytes_ = 0;
      check(cudaEventSynchronize(read_events_[half_]));
    }
    const size_t bytes = std::min(requested_bytes, kHalfBytes - used_bytes_);
    return {memory_ + half_ * kHalfBytes + std::exchange(used_bytes_, used_bytes_ + bytes), bytes};
  }

  void reset() { used_bytes_ = 0; }

 private:
  std::byte* memory_ = nullptr;
  cudaEvent_t read_events_[2] = {};
  int half_ = 0;
  size_t used_bytes_ = 0;
};

// No queued work uses anything in a memory pool, so any thread may take from it.
struct MemoryPool {
  std::vector<Allocation> idle;  // the oldest first
  size_t idle_bytes = 0, max_idle_bytes = 0;
  std::vector<std::unique_ptr<StagingBuffer>> staging_buffers;
};

std::mutex mutex;
// Never destroyed, because Python may free a model while the process exits.
auto& pools = *new std::map<int, MemoryPool>;
// Held from a thread's first upload until its next synchronisation.
thread_local StagingBuffer* thread_staging = nullptr;

// Frees the oldest idle allocations until at most `max_bytes` remain.
void trim_pool(int device, size_t max_bytes) {
  std::vector<Allocation> evicted;
  {
    const std::lock_guard lock(mutex);
    MemoryPool& pool = pools[device];
    while (pool.idle_bytes > max_bytes || pool.idle.size() > kMaxIdleAllocations) {
      pool.idle_bytes -= evicted.emplace_back(pool.idle.front()).bytes;
      pool.idle.erase(pool.idle.begin());
    }
  }
  if (evicted.empty()) return;
  const DeviceGuard guard(device);
  for (const Allocation& allocation : evicted) check(cudaFree(allocation.address));
}

// Detaches the thread's staging buffer for a scope, so that a synchronisation cannot return it to
// the memory pool. While the thread pool works, Python code may run and free a DeviceBuffer, which
// synchronises.
class StagingGuard {
 public:
  StagingGuard() : buffer_(std::exchange(thread_staging, nullptr)) {
    if (buffer_) return;
    const std::lock_guard lock(mutex);
    auto& idle_buffers = pools[stream.device].staging_buffers;
    if (idle_buffers.empty()) idle_buffers.push_back(std::make_unique<StagingBuffer>());
    buffer_ = idle_buffers.back().release();
    idle_buffers.pop_back();
  }
  ~StagingGuard() {
    thread_staging = buffer_;
    stream.has_pending_work = true;
  }

  StagingBuffer* operator->() const { return buffer_; }

 private:
  StagingBuffer* buffer_;
};

}  // namespace

cudaError_t try_synchronize_stream() {
  const cudaError_t error = cudaStreamSynchronize(cudaStreamPerThread);
  stream.has_pending_work = false;
  if (thread_staging) {
    thread_staging->reset();
    const std::lock_guard lock(mutex);
    pools[stream.device].staging_buffers.emplace_back(std::exchange(thread_staging, nullptr));
  }
  return error;
}

Allocation allocate(size_t bytes) {
  {
    const std::lock_guard lock(mutex);
    MemoryPool& pool = pools[stream.device];
    const auto count_wasted_bytes = [&](const Allocation& a) {
      return a.bytes < bytes ? SIZE_MAX : a.bytes - bytes;
    };
    const auto best = std::ranges::min_element(pool.idle, {}, count_wasted_bytes);
    if (best != pool.idle.end() && count_wasted_bytes(*best) <= bytes / 2) {
      const Allocation reused = *best;
      pool.idle.erase(best);
      pool.idle_bytes -= reused.bytes;
      return reused;
    }
    if (size_t free_bytes = 0, total_bytes = 0; pool.max_idle_bytes == 0) {
      check(cudaMemGetInfo(&free_bytes, &total_bytes));
      pool.max_idle_bytes = total_bytes / kIdleMemoryDivisor;
    }
  }
  Allocation allocation{nullptr, bytes, stream.device};
  cudaError_t error = cudaMalloc(&allocation.address, bytes);
  if (error == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    release_memory(stream.device);
    error = cudaMalloc(&allocation.address, bytes);
  }
  check(error);
  return allocation;
}

void deallocate(const Allocation& allocation) {
  if (!allocation.address || is_forked()) return;
  // A kernel failure is sticky, so the caller's next synchronisation reports it again.
  if (stream.has_pending_work && try_synchronize_stream() != cudaSuccess) cudaGetLastError();
  std::unique_lock lock(mutex);
  MemoryPool& pool = pools[allocation.device];
  const size_t limit = pool.max_idle_bytes;
  // An allocation that exceeds the limit is put first, so that trimming frees no others with it.
  pool.idle.insert(allocation.bytes > limit ? pool.idle.begin() : pool.idle.end(), allocation);
  pool.idle_bytes += allocation.bytes;
  lock.unlock();
  try {
    trim_pool(allocation.device, limit);
  } catch (const std::exception&) {
    // The context has been destroyed, which freed its memory.
  }
}

void release_memory(int device_id) { trim_pool(device_id, 0); }

size_t get_free_memory(int device_id) {
  const DeviceGuard guard(device_id);
  size_t free_bytes = 0, total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes));
  const std::lock_guard lock(mutex);
  return free_bytes + pools[device_id].idle_bytes;
}

void upload_rows(void* destination, size_t row_count, size_t row_bytes,
                 const std::function<const void*(size_t)>& get_row, ThreadPool* pool) {
  for (size_t sent_bytes = 0; sent_bytes < row_count * row_bytes;) {
    const StagingGuard staging;
    const std::span<std::byte> chunk = staging->reserve(row_count * row_bytes - sent_bytes);
    const auto copy_range = [&](size_t begin, size_t end) {
      for (size_t length; begin < end; begin += length) {
        const size_t row = (sent_bytes + begin) / row_bytes,
                     offset = (sent_bytes + begin) % row_bytes;
        length = std::min(row_bytes - offset, end - begin);
        std::memcpy(&chunk[begin], static_cast<const std::byte*>(get_row(row)) + offset, length);
      }
    };
    pool ? pool->parallel_for(chunk.size(), kCyclesToCopyByte, copy_range)
         : copy_range(0, chunk.size());
    check_async(cudaMemcpyAsync(static_cast<std::byte*>(destination) + sent_bytes, chunk.data(),
                                chunk.size(), cudaMemcpyHostToDevice, cudaStreamPerThread));
    sent_bytes += chunk.size();
  }
}

}  // namespace cusvm::cuda
