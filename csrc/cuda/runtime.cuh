// Error-checked wrappers of the CUDA runtime. All work is queued on the calling thread's stream.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/host_device.hpp"

// The emulator in tests/native has its own versions of the intrinsics.
#ifdef __CUDACC__
#include "cuda/intrinsics.cuh"
#endif

namespace cusvm::cuda {

// Throws a std::bad_alloc if the GPU is out of memory, and a std::runtime_error for other errors.
void check(cudaError_t error);

// Makes a GPU current for a scope. The destructor waits for the queued work and restores the
// thread's previous context, which other libraries may depend on.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device_id);
  DeviceGuard(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  void* const previous_context_;
  const int previous_device_id_;
};

// The CUDA state of one host thread.
struct StreamState {
  int device = -1;                // the GPU of the innermost DeviceGuard
  bool has_pending_work = false;  // true if work was queued since the last synchronisation
};

inline thread_local StreamState stream;

// Checks the result of a call that queues work.
inline void check_async(cudaError_t error) {
  stream.has_pending_work = true;
  check(error);
}

// These wait for the thread's queued work. The first does not throw, so destructors can use it.
cudaError_t try_synchronize_stream();
inline void synchronize_stream() { check(try_synchronize_stream()); }

// Returns true in a forked child of the process that initialised CUDA. Such a child can neither use
// CUDA nor free its memory.
bool is_forked();

template <class Kernel, class... Arguments>
void launch(Kernel kernel, dim3 blocks, int threads, Arguments... arguments) {
  launch_kernel(kernel, blocks, threads, arguments...);
  check_async(cudaGetLastError());
}

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;
inline constexpr int kMaxBlockThreads = 1024;
// The block size of kernels that handle one item per thread.
inline constexpr int kThreads = 256;

inline unsigned count_blocks(int64_t item_count) {
  return unsigned(ceil_div(item_count, kThreads));
}

// Returns gridDim.x for a kernel that loops over `item_count` items for each of `problem_count`
// problems. The grid fills the GPU several times. More blocks would waste time when few items
// remain.
inline unsigned get_grid_width(int64_t item_count, int64_t problem_count = 1) {
  constexpr int64_t kBlocksPerMultiprocessor = 16;
  int multiprocessor_count = 0;
  check(
      cudaDeviceGetAttribute(&multiprocessor_count, cudaDevAttrMultiProcessorCount, stream.device));
  const int64_t block_count = kBlocksPerMultiprocessor * multiprocessor_count;
  return unsigned(minimum(item_count, (block_count + problem_count - 1) / problem_count));
}

__device__ inline int64_t global_thread_index() {
  return int64_t(blockIdx.x) * kThreads + threadIdx.x;
}
__device__ inline int lane_index() { return threadIdx.x % kWarp; }
__device__ inline int warp_index() { return threadIdx.x / kWarp; }
__device__ inline int warp_count() { return blockDim.x / kWarp; }

// Values that one instruction loads or stores.
template <class T, int kCount = 16 / sizeof(T)>
struct alignas(16) Pack {
  static constexpr int kSize = kCount;
  T value[kCount];
};

// Calls callback(0) ... callback(kCount - 1) unrolled, so that arrays that are indexed by the
// argument stay in registers.
template <int kCount, class Callback>
__device__ __forceinline__ void unrolled(Callback callback) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) callback(i);
}

}  // namespace cusvm::cuda
