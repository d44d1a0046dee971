// Working-set selection: the maximal violators in each direction, and part of the previous set.
#pragma once

#include <utility>

#include "cpu/active_set.hpp"

namespace cusvm::cpu {

// Selects without sorting: it takes the minimum of each interleaved bucket, and then the smallest
// of those minima. That always finds the maximal violator and most of the next ones, and spreads
// the working set over the data.
template <class T>
class WorkingSetSelector {
 public:
  WorkingSetSelector(const Ops<T>& ops, int capacity, int constraint_count)
      : ops_(ops), capacity_(capacity), constraint_count_(constraint_count) {}

  // Fills the buckets from the active variables, and writes the gradient bounds of each constraint.
  void scan(const ActiveSet<T>& active, GradientBounds* bounds, ThreadPool& pool) {
    constexpr int kBucketsPerVariable = 2;  // more buckets hardly improve the set
    bucket_count_ =
        round_up(std::min<int>(kBucketsPerVariable * capacity_, active.size()), kPadding);
    minima_.resize(2 * constraint_count_ * bucket_count_);
    argmin_.resize(minima_.size());
    for (int constraint = 0; constraint < constraint_count_; ++constraint) {
      double* minima = &minima_[2 * constraint * bucket_count_];
      int64_t* argmin = &argmin_[2 * constraint * bucket_count_];
      std::mutex mutex;
      bounds[constraint] = {};
      const auto process_range = [&](int64_t b, int64_t end) {
        const GradientBounds range_bounds = ops_.reduce_buckets(
            active.f.data(), active.up_offset.data(), active.low_offset.data(),
            active.begin(constraint) + int(b), active.end(constraint),
            {bucket_count_, int(end - b), minima + b, minima + bucket_count_ + b, argmin + b,
             argmin + bucket_count_ + b});
        std::lock_guard lock(mutex);
        bounds[constraint].include(range_bounds.min_up, range_bounds.max_low);
      };
      pool.parallel_for(bucket_count_, kScanCyclesPerVariable * active.size() / bucket_count_,
                        process_range, 4 * kPadding);
    }
  }

  // Returns positions in the active set. Call scan() first. `retained` lists variables of the
  // previous working set, newest first.
  std::vector<int> select_working_set(const ActiveSet<T>& active, const GradientBounds* bounds,
                                      Indices retained) {
    std::vector<int> selected;
    is_selected_.resize(std::max<size_t>(is_selected_.size(), active.size()));
    const auto select = [&](int k) {
      if (!std::exchange(is_selected_[k], true)) selected.push_back(k);
    };
    const int new_count = capacity_ - std::min<int>(retained.size(), capacity_ / 2);
    for (int list_index = 0; list_index < 2 * constraint_count_; ++list_index) {
      const GradientBounds& constraint_bounds = bounds[list_index / 2];
      if (!(constraint_bounds.gap() > 0)) continue;
      const int target_count =
          std::max((new_count - int(selected.size())) / (2 * constraint_count_ - list_index), 1);
      select_top_k(list_index, target_count,
                   list_index % 2 ? -constraint_bounds.max_low : constraint_bounds.min_up,
                   constraint_bounds.gap(), select);
    }
    for (int variable_index : retained) {
      if (int(selected.size()) >= capacity_) break;
      select(active.find_position(variable_index));
    }
    for (int k : selected) is_selected_[k] = false;
    return selected;
  }

 private:
  // Calls select(position) for the `target_count` smallest bucket minima of one list. List 2 * c is
  // I_up of constraint c, and list 2 * c + 1 is its I_low.
  template <class Select>
  void select_top_k(int list_index, int target_count, double min_value, double gap,
                    Select select) const {
    const double* minima = &minima_[list_index * bucket_count_];
    const int64_t* argmin = &argmin_[list_index * bucket_count_];
    // Bisects for a limit with `target_count` minima below it. Those in [low, high] count as ties.
    constexpr int kBisectionCount = 14;
    double low = min_value, high = min_value + 2 * gap;
    for (int i = 0; i < kBisectionCount; ++i) {
      const double middle = (low + high) / 2;
      (ops_.count_below(minima, bucket_count_, middle) <= target_count ? low : high) = middle;
    }
    int tie_count = target_count - ops_.count_below(minima, bucket_count_, low);
    for (int b = 0; b < bucket_count_; ++b) {
      if (minima[b] <= high && (minima[b] < low || tie_count-- > 0)) select(int(argmin[b]));
    }
  }

  const Ops<T>& ops_;
  const int capacity_, constraint_count_;
  int bucket_count_ = 0;
  std::vector<double> minima_;
  std::vector<int64_t> argmin_;
  std::vector<char> is_selected_;
};

}  // namespace cusvm::cpu
