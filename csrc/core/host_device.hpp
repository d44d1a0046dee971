// Helpers for code that is compiled for both the host and the GPU. This is the only header outside
// csrc/cuda that tests for the CUDA compiler.
#pragma once

// Marks a function that scalar host code, SIMD code and GPU code all use. Inlining is forced
// because the linker could otherwise keep an out-of-line copy that was compiled for AVX-512.
#ifdef __CUDACC__
#define CUSVM_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define CUSVM_HOST_DEVICE inline __attribute__((always_inline))
#endif

namespace cusvm {

// minimum() and maximum() also accept SIMD vectors. Both return b if a is NaN.
template <class V>
CUSVM_HOST_DEVICE V minimum(V a, V b) {
  return a < b ? a : b;
}

template <class V>
CUSVM_HOST_DEVICE V maximum(V a, V b) {
  return a > b ? a : b;
}

template <class V>
CUSVM_HOST_DEVICE V absolute(V a) {
  return maximum(a, -a);
}

template <class I>
CUSVM_HOST_DEVICE constexpr I ceil_div(I a, int b) {
  return (a + b - 1) / b;
}

template <class I>
CUSVM_HOST_DEVICE constexpr I round_up(I a, int b) {
  return ceil_div(a, b) * b;
}

template <class T>
inline constexpr bool kIsFloat32 = sizeof(T) == sizeof(float);

// The unit roundoff: the maximum relative error of one rounding.
template <class T>
inline constexpr double kRoundoff = kIsFloat32<T> ? 0x1p-24 : 0x1p-53;

}  // namespace cusvm
