// SIMD vectors of the width of this translation unit's instruction set. Everything under simd/ has
// internal linkage, so that code for one instruction set is never linked in for another.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/host_device.hpp"

#define CUSVM_UNROLL _Pragma("GCC unroll 16")
#define CUSVM_INLINE __attribute__((always_inline))

namespace cusvm::cpu {
namespace {

#if defined(__AVX512F__) || defined(CUSVM_WIDEST_VECTORS)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__) || defined(CUSVM_WIDEST_VECTORS)
constexpr int kRegisterCount = 32;
#else
constexpr int kRegisterCount = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int Lanes = kLanes<T>>
struct VectorOf {
  typedef T type __attribute__((vector_size(Lanes * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(Lanes * sizeof(T)), aligned(sizeof(T))));
};

template <class T>
using Vec = typename VectorOf<T>::type;
template <class T>
using Integer = std::conditional_t<kIsFloat32<T>, int32_t, int64_t>;
template <class T>
using Bits = Vec<Integer<T>>;

template <class T>
Vec<T> load(const T* source) {
  return *reinterpret_cast<const typename VectorOf<T>::unaligned*>(source);
}

template <class T>
void store(T* destination, Vec<T> value) {
  *reinterpret_cast<typename VectorOf<T>::unaligned*>(destination) = value;
}

template <class T>
Vec<T> broadcast(T value) {
  return value - Vec<T>{};
}

// Returns the vector whose lane i is get_lane(i). Since i is a compile-time constant, compilers can
// reduce this to one shuffle.
template <class T, class GetLane>
CUSVM_INLINE inline Vec<T> make_vector(GetLane get_lane) {
  return [&]<int... I>(std::integer_sequence<int, I...>) CUSVM_INLINE {
    return Vec<T>{T(get_lane(I))...};
  }(std::make_integer_sequence<int, kLanes<T>>{});
}

// Lane i of the result is lane Source{}(i) of the concatenation of `a` and `b`.
template <class T, class Source>
CUSVM_INLINE inline Vec<T> shuffle(Vec<T> a, Vec<T> b, Source) {
  return [&]<int... I>(std::integer_sequence<int, I...>) CUSVM_INLINE {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Source{}(I)...);
#else
    return __builtin_shuffle(a, b, Bits<T>{Source{}(I)...});
#endif
  }(std::make_integer_sequence<int, kLanes<T>>{});
}

// Reduces all lanes with `combine`, and returns the result in every lane.
template <class T, int Distance = kLanes<T> / 2, class Combine>
CUSVM_INLINE inline Vec<T> reduce_vector(Vec<T> v, Combine combine) {
  v = combine(v, shuffle<T>(v, v, [](int i) { return i ^ Distance; }));
  if constexpr (Distance > 1) v = reduce_vector<T, Distance / 2>(v, combine);
  return v;
}

template <class T>
CUSVM_INLINE inline Vec<T> reduce_min(Vec<T> v) {
  return reduce_vector<T>(v, [](Vec<T> a, Vec<T> b) { return minimum(a, b); });
}

template <class T>
CUSVM_INLINE inline Vec<T> reduce_max(Vec<T> v) {
  return reduce_vector<T>(v, [](Vec<T> a, Vec<T> b) { return maximum(a, b); });
}

// Returns the even (First = 0) or odd (First = 1) lanes of the concatenation of `a` and `b`.
template <class T, int First>
CUSVM_INLINE inline Vec<T> deinterleave(Vec<T> a, Vec<T> b) {
  return shuffle<T>(a, b, [](int i) { return 2 * i + First; });
}

// Transposes kLanes vectors in place, by deinterleaving them log2(kLanes) times.
template <class T>
CUSVM_INLINE inline void transpose_square(Vec<T>* square) {
  constexpr int kLaneCount = kLanes<T>;
  CUSVM_UNROLL
  for (int stage = 0; stage < __builtin_ctz(kLaneCount); ++stage) {
    Vec<T> shuffled[kLaneCount];
    CUSVM_UNROLL
    for (int i = 0; i < kLaneCount / 2; ++i) {
      shuffled[i] = deinterleave<T, 0>(square[2 * i], square[2 * i + 1]);
      shuffled[i + kLaneCount / 2] = deinterleave<T, 1>(square[2 * i], square[2 * i + 1]);
    }
    CUSVM_UNROLL
    for (int i = 0; i < kLaneCount; ++i) square[i] = shuffled[i];
  }
}

// sums[i] += v[i], in float64.
template <class T>
CUSVM_INLINE inline void accumulate_float64(double* sums, Vec<T> v) {
  using Wide = typename VectorOf<double, kLanes<T>>::type;
  const Wide wide = __builtin_convertvector(v, Wide);
  CUSVM_UNROLL
  for (int offset = 0; offset < kLanes<T>; offset += kLanes<double>) {
    store(sums + offset,
          load(sums + offset) + make_vector<double>([&](int i) { return wide[offset + i]; }));
  }
}

// Computes a * b + c, either fused at every call site or at none.
CUSVM_INLINE inline double multiply_add(double a, double b, double c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMA)
  return __builtin_fma(a, b, c);
#else
  return a * b + c;
#endif
}

// Returns 1 / v, accurate to at least 14 bits.
template <class T>
CUSVM_INLINE inline Vec<T> approximate_reciprocal(Vec<T> v) {
#ifdef __AVX512F__
  if constexpr (kIsFloat32<T>) {
    return _mm512_maskz_rcp14_ps(0xffff, v);
  } else {
    return _mm512_maskz_rcp14_pd(0xff, v);
  }
#else
  return T(1) / v;
#endif
}

// Calls function.operator()<min(n, Max)>(), for n >= 1.
template <int Max, class Function>
CUSVM_INLINE inline void dispatch_constant(int n, Function function) {
  if constexpr (Max > 1) {
    if (n < Max) return dispatch_constant<Max - 1>(n, function);
  }
  function.template operator()<Max>();
}

}  // namespace
}  // namespace cusvm::cpu
