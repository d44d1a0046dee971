// The operations that require nvcc or a real driver. The emulator has its own versions.
#pragma once

#include <dlfcn.h>

#include <type_traits>

namespace cusvm::cuda {

template <class... Parameters, class... Arguments>
void launch_kernel(void (*kernel)(Parameters...), dim3 blocks, int threads,
                   Arguments... arguments) {
  kernel<<<blocks, threads, 0, cudaStreamPerThread>>>(arguments...);
}

// Returns the block's single instance of S in shared memory. It is uninitialised.
template <class S>
__device__ __forceinline__ S& get_shared_memory() {
  __shared__ alignas(S) unsigned char storage[sizeof(S)];
  return *reinterpret_cast<S*>(storage);
}

// A load through the read-only data cache.
template <class Value>
__device__ __forceinline__ Value load_read_only(const Value* address) {
  using Word = std::conditional_t<sizeof(Value) == sizeof(int2), int2, int4>;
  static_assert(sizeof(Value) == sizeof(Word) && alignof(Value) == alignof(Word));
  const Word word = __ldg(reinterpret_cast<const Word*>(address));
  Value value;
  memcpy(&value, &word, sizeof value);
  return value;
}

// These two are one instruction each, accurate to 2 ulp. Subnormals are flushed to zero.
__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Accurate to 20 bits.
__device__ __forceinline__ double fast_reciprocal(double x) {
  asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}

// The runtime API can neither test whether a thread has a context nor unset it. The driver library
// is loaded on first use, so that the module can be imported on a host without one.
template <class Argument>
void call_driver(const char* name, Argument argument) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (void* function = driver ? dlsym(driver, name) : nullptr) {
    reinterpret_cast<int (*)(Argument)>(function)(argument);
  }
}

inline void* get_current_context() {
  void* context = nullptr;
  call_driver("cuCtxGetCurrent", &context);
  return context;
}

inline void set_current_context(void* context) { call_driver("cuCtxSetCurrent", context); }

}  // namespace cusvm::cuda
