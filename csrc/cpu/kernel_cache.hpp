// Kernel values that all the problems of a batch share.
#pragma once

#include <memory>

#include "core/buffer.hpp"
#include "core/problem.hpp"
#include "core/thread_pool.hpp"

namespace cusvm::cpu {

// Caches kernel rows by (row, group). Segment (a, b) stores K(i, group b) for the rows i of group
// a. It is reference-counted, and freed when the last problem that uses both groups calls
// release(). Nothing else is evicted: the solver visits its rows cyclically, so the first rows that
// fit give as many hits as any others.
template <class T>
class KernelCache {
 public:
  KernelCache(std::vector<int> group_start, size_t capacity_bytes);

  int group_count() const { return int(group_start_.size()) - 1; }
  int get_group(int row) const { return row_groups_[row]; }
  int group_begin(int group) const { return group_start_[group]; }
  int group_end(int group) const { return group_start_[group + 1]; }
  int group_size(int group) const { return group_end(group) - group_begin(group); }
  std::vector<int> get_groups(const Problem& problem) const;

  // Every problem must be registered before any starts, and released when it ends.
  void register_problem(const Problem& problem);
  void release(const Problem& problem);

  // Returns whether this is the first call for (row, group), which is independent of the capacity.
  bool mark_requested(int row, int group) {
    return !slots_[get_slot_index(row, group)].was_requested.exchange(true);
  }

  // Returns null until the kernel row is published.
  const T* find(int row, int group) const;
  // Returns memory for a kernel row, or null if the cache is full or the row is already reserved.
  T* reserve_row(int row, int group);
  void publish(int row, int group, const T* kernel_row);

 private:
  struct CacheSegment {
    int reference_count = 0;
    std::vector<T*> pages;
    size_t free_count = 0;  // unused values in the last page
  };
  struct Slot {
    std::atomic<const T*> kernel_row{nullptr};
    bool is_reserved = false;
    std::atomic<bool> was_requested{false};
  };

  size_t get_slot_index(int row, int group) const {
    return size_t(group) * row_groups_.size() + row;
  }
  T* allocate_page();

  std::vector<int> group_start_, row_groups_;
  size_t page_size_, remaining_page_count_;
  std::vector<Slot> slots_;
  std::mutex mutex_;
  std::vector<CacheSegment> segments_;
  std::vector<Buffer<T>> allocations_;
  std::vector<T*> free_pages_;
};

}  // namespace cusvm::cpu
