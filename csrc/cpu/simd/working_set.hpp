// The passes over all active variables that working-set selection needs.
#pragma once

#include "cpu/ops.hpp"
#include "cpu/simd/vector.hpp"

namespace cusvm::cpu {
namespace {

GradientBounds reduce_buckets(const double* f, const double* up_offset, const double* low_offset,
                              int begin, int end, const BucketMinima& buckets) {
  constexpr int kLaneCount = kLanes<double>;
  const BucketMinima local_buckets = buckets;
  const Vec<double> blocked = broadcast(kBlockedOffset<double>);
  const Bits<double> lane_indices = make_vector<int64_t>([](int i) { return i; });
  for (int k = 0; k < local_buckets.count; k += kLaneCount) {
    store(local_buckets.min_up + k, blocked);
    store(local_buckets.min_negated_low + k, blocked);
    store(local_buckets.up_index + k, Bits<double>{});
    store(local_buckets.low_index + k, Bits<double>{});
  }
  for (int first = begin; first < end; first += local_buckets.period) {
    const int length = minimum(local_buckets.count, end - first);
    for (int k = 0; k < length; k += kLaneCount) {
      const int i = first + k;
      const auto update_argmin = [&](Vec<double> gradient, double* minima,
                                     int64_t* argmin) CUSVM_INLINE {
        if (i + kLaneCount > end) gradient = lane_indices + i < end ? gradient : blocked;
        const Vec<double> previous = load(minima + k);
        store(argmin + k, gradient < previous ? lane_indices + i : load(argmin + k));
        store(minima + k, minimum(gradient, previous));
      };
      update_argmin(load(f + i) + load(up_offset + i), local_buckets.min_up,
                    local_buckets.up_index);
      update_argmin(-(load(f + i) + load(low_offset + i)), local_buckets.min_negated_low,
                    local_buckets.low_index);
    }
  }
  Vec<double> min_up = blocked, min_negated_low = blocked;
  for (int k = 0; k < local_buckets.count; k += kLaneCount) {
    min_up = minimum(load(local_buckets.min_up + k), min_up);
    min_negated_low = minimum(load(local_buckets.min_negated_low + k), min_negated_low);
  }
  return {reduce_min<double>(min_up)[0], -reduce_min<double>(min_negated_low)[0]};
}

int count_below(const double* values, int count, double limit) {
  Bits<double> counts{};
  for (int k = 0; k < count; k += kLanes<double>) counts -= load(values + k) < limit;
  return int(reduce_vector<int64_t>(counts, [](auto a, auto b) { return a + b; })[0]);
}

}  // namespace
}  // namespace cusvm::cpu
