// Replaces CUDA's header, so that g++ compiles the .cu files and a CPU runs them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __syncthreads() emulator::block_barrier(__FILE__, __LINE__)
#define CUDART_VERSION 13000

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

namespace emulator {

struct ThreadCoordinates {
  dim3 thread_index, block_index, block_size, grid_size;
};

// State is accessed through functions, because a sanitizer must not see the emulator's variables.
__attribute__((const)) const ThreadCoordinates& get_coordinates();
void enqueue_grid(dim3 grid_size, int thread_count, std::function<void()> thread_body);
// Aborts if `bytes` contain a pointer that the current GPU could not dereference.
void check_argument(const void* bytes, size_t size);
// Returns the number of the block's threads whose `flag` is true.
int block_barrier(const char* file, int line, bool flag = false);
// These two synchronize the warp and exchange the lanes' values. They are not memory fences.
uint64_t shuffle_xor(uint64_t value, int lane_mask);
int reduce_lanes(int value, int (*combine)(int, int));
// The relative error to inject into fast_exp2().
__attribute__((const)) float get_injected_exp_error();
// For the benchmarks' counts of kernel values and of sparse entries.
void count_exponential();
void count_read_only_load();
// Returns shared memory that is filled with NaN at the start of each block.
void* get_shared_region(const void* key, size_t bytes);

}  // namespace emulator

#define threadIdx emulator::get_coordinates().thread_index
#define blockIdx emulator::get_coordinates().block_index
#define blockDim emulator::get_coordinates().block_size
#define gridDim emulator::get_coordinates().grid_size

template <class... Parameters, class... Arguments>
void launch_kernel(void (*kernel)(Parameters...), dim3 grid_size, int thread_count,
                   Arguments... arguments) {
#if __has_builtin(__builtin_clear_padding)  // padding may contain a stale pointer
  (__builtin_clear_padding(&arguments), ...);
  (emulator::check_argument(&arguments, sizeof arguments), ...);
#endif
  emulator::enqueue_grid(grid_size, thread_count, [=] { kernel(arguments...); });
}

template <class S>
S& get_shared_memory() {
  static char key;
  return *static_cast<S*>(emulator::get_shared_region(&key, sizeof(S)));
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int lane_mask) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulator::shuffle_xor(bits, lane_mask);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline int __reduce_add_sync(unsigned, int x) {
  return emulator::reduce_lanes(x, [](int a, int b) { return int(unsigned(a) + b); });
}
inline int __reduce_min_sync(unsigned, int x) {
  return emulator::reduce_lanes(x, [](int a, int b) { return std::min(a, b); });
}
inline int __reduce_max_sync(unsigned, int x) {
  return emulator::reduce_lanes(x, [](int a, int b) { return std::max(a, b); });
}
inline unsigned __ballot_sync(unsigned mask, bool flag) {
  return __reduce_add_sync(mask, int(unsigned(flag) << threadIdx.x % 32));
}
#define __syncthreads_count(flag) emulator::block_barrier(__FILE__, __LINE__, flag)

inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline float __int_as_float(int x) { return std::bit_cast<float>(x); }
inline int __double2hiint(double x) { return int(std::bit_cast<int64_t>(x) >> 32); }
inline double __hiloint2double(int high, int low) {
  return std::bit_cast<double>(int64_t(high) << 32 | unsigned(low));
}

// The approximations of csrc/cuda/intrinsics.cuh. The reciprocals lose their low bits, as the
// hardware's may.
inline float fast_exp2(float x) {
  emulator::count_exponential();
  return std::exp2(x) * (1 + emulator::get_injected_exp_error());
}
inline float fast_reciprocal(float x) { return __int_as_float(__float_as_int(1 / x) & ~1); }
inline double fast_reciprocal(double x) { return __hiloint2double(__double2hiint(1 / x), 0); }
template <class Value>
Value load_read_only(const Value* address) {
  emulator::count_read_only_load();
  return *address;
}
void* get_current_context();
void set_current_context(void* context);

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int atomicAdd(int* address, int value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}
inline int atomicExch(int* address, int value) {
  return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
}
inline int atomicCAS(int* address, int expected, int value) {
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorMemoryAllocation = 2,
  cudaErrorStubLibrary = 34,
  cudaErrorInsufficientDriver = 35,
  cudaErrorDevicesUnavailable = 46,
  cudaErrorNoDevice = 100,
  cudaErrorLaunchFailure = 719,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost = 2 };
enum cudaStream_t { cudaStreamPerThread };
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
  cudaDevAttrMultiProcessorCount
};
inline constexpr unsigned cudaEventDisableTiming = 2;
using cudaEvent_t = long*;  // the sequence number of the last operation before the event
struct cudaFuncAttributes {};

cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaMallocHost(void** memory, size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes, cudaMemcpyKind,
                            cudaStream_t);
cudaError_t cudaMemsetAsync(void* destination, int byte, size_t bytes, cudaStream_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* device_id);
cudaError_t cudaSetDevice(int device_id);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device_id);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)());
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t error);
