// Reductions, scans and selection across a warp or a block. Every thread of the warp or block must
// make the call, and every thread gets the result. The order of the operations is fixed, so results
// do not depend on scheduling.
#pragma once

#include <type_traits>

#include "cuda/runtime.cuh"

namespace cusvm::cuda {

// Maps the bits of a float to an integer with the same order. The function is its own inverse.
__device__ inline int to_ordered_bits(int bits) { return bits ^ ((bits >> 31) & INT32_MAX); }

struct Min {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return minimum(a, b);
  }
};

struct Max {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return maximum(a, b);
  }
};

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

template <class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, int>) {  // one instruction
    if (std::is_same_v<Combine, Min>) return __reduce_min_sync(kAllLanes, value);
    if (std::is_same_v<Combine, Max>) return __reduce_max_sync(kAllLanes, value);
    return __reduce_add_sync(kAllLanes, value);
  } else
#endif
  {
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  }
}

// Returns the sum of the values of the preceding lanes.
template <class T>
__device__ __forceinline__ T warp_exclusive_scan(T value) {
  T prefix = 0;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T other = __shfl_xor_sync(kAllLanes, value, distance);
    if (lane_index() & distance) prefix += other;
    value += other;
  }
  return prefix;
}

// Returns the value of warp w to lane w, and `padding` to the lanes beyond the last warp. It also
// acts as a barrier.
template <class T>
__device__ T gather_warp_values(T value, T padding) {
  struct Slots {
    T values[kWarp];
  };
  Slots& slots = get_shared_memory<Slots>();
  if (lane_index() == 0) slots.values[warp_index()] = value;
  __syncthreads();
  value = lane_index() < warp_count() ? slots.values[lane_index()] : padding;
  __syncthreads();
  return value;
}

template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  value = warp_reduce(value, combine);
  return warp_reduce(gather_warp_values(value, std::is_same_v<Combine, Sum> ? 0 : value), combine);
}

// Appends `count` items of each warp to a list of `length` items. Returns the index of the first.
__device__ inline int get_warp_offset(int count, int& length) {
  count = gather_warp_values(count, 0);
  const int offset = length + warp_reduce(lane_index() < warp_index() ? count : 0, Sum{});
  length += warp_reduce(count, Sum{});
  return offset;
}

// Appends to a list of `length` items. Returns the index of the thread's item, if it has one.
__device__ inline int append_item(bool has_item, int& length) {
  const unsigned lanes = __ballot_sync(kAllLanes, has_item);
  return get_warp_offset(__popc(lanes), length) + __popc(lanes & ((1u << lane_index()) - 1));
}

// Appends `count` consecutive items of each thread. Returns the index of the thread's first item.
__device__ inline int append_items(int count, int& length) {
  const int lane_offset = warp_exclusive_scan(count);
  return get_warp_offset(warp_reduce(count, Sum{}), length) + lane_offset;
}

// The keys of a thread's items. Item j exists if bit j of an accompanying mask is set.
template <int kCount>
struct ThreadKeys {
  int value[kCount];
};

// Selects the `count` items of the block with the smallest keys, and returns the mask of the
// thread's selected items. Keys are below 2^kKeyBits, and ties go to the lowest threads. The
// threshold is found by bisection, without sorting.
template <int kKeyBits, int kCount>
__device__ unsigned select_top_k(const ThreadKeys<kCount>& keys, unsigned mask, int count) {
  const auto get_mask_below = [&](int limit) {
    unsigned below = 0;
    unrolled<kCount>([&](int j) { below |= unsigned(keys.value[j] < limit) << j; });
    return below & mask;
  };
  int threshold = 0, count_below = 0;
  for (int bit = 1 << (kKeyBits - 1); bit > 0; bit /= 2) {
    const int total = block_reduce<int>(__popc(get_mask_below(threshold + bit)), Sum{});
    if (total <= count) threshold += bit, count_below = total;
  }
  unsigned result = get_mask_below(threshold);
  const unsigned ties = get_mask_below(threshold + 1) & ~result;
  int rank = append_items(__popc(ties), count_below);
  unrolled<kCount>([&](int j) {
    if (ties >> j & 1 && rank++ < count) result |= 1u << j;
  });
  return result;
}

}  // namespace cusvm::cuda
