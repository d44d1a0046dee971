#include "cpu/kernel_cache.hpp"

#include "cpu/ops.hpp"

namespace cusvm::cpu {
namespace {

// Keeps the slot table (rows times groups) small relative to the cached values.
constexpr size_t kMaxSlotCount = size_t{1} << 21;
constexpr int kRowsPerPage = 8;
// Memory is allocated on demand, several huge pages at a time.
constexpr size_t kAllocationBytes = size_t{16} << 20;

// Merges adjacent groups so that the slot table has about kMaxSlotCount entries at most.
std::vector<int> merge_groups(const std::vector<int>& group_start) {
  const size_t row_count = group_start.back();
  const size_t max_group_count = std::max<size_t>(kMaxSlotCount / row_count, 1);
  if (group_start.size() - 1 <= max_group_count) return group_start;
  std::vector<int> merged{0};
  for (int boundary : group_start) {
    if (size_t(boundary - merged.back()) * max_group_count >= row_count) merged.push_back(boundary);
  }
  if (merged.back() != group_start.back()) merged.push_back(group_start.back());
  return merged;
}

}  // namespace

template <class T>
KernelCache<T>::KernelCache(std::vector<int> group_start, size_t capacity_bytes)
    : group_start_(merge_groups(group_start)),
      row_groups_(group_start_.back()),
      slots_(row_groups_.size() * group_count()),
      segments_(size_t(group_count()) * group_count()) {
  int max_group_size = 1;
  for (int g = 0; g < group_count(); ++g) {
    std::fill(row_groups_.begin() + group_begin(g), row_groups_.begin() + group_end(g), g);
    max_group_size = std::max(max_group_size, group_size(g));
  }
  page_size_ = size_t(round_up(max_group_size, kPadding)) * kRowsPerPage;
  remaining_page_count_ = capacity_bytes / (page_size_ * sizeof(T));
}

template <class T>
std::vector<int> KernelCache<T>::get_groups(const Problem& problem) const {
  std::vector<int> groups;
  for (const RowSpan& span : problem.spans) {
    for (int row = span.begin; row < span.end; row = group_end(groups.back())) {
      groups.push_back(get_group(row));
    }
  }
  std::ranges::sort(groups);
  groups.erase(std::unique(groups.begin(), groups.end()), groups.end());
  return groups;
}

template <class T>
void KernelCache<T>::register_problem(const Problem& problem) {
  const std::vector<int> used_groups = get_groups(problem);
  for (int a : used_groups) {
    for (int b : used_groups) ++segments_[size_t(a) * group_count() + b].reference_count;
  }
}

template <class T>
void KernelCache<T>::release(const Problem& problem) {
  const std::vector<int> used_groups = get_groups(problem);
  std::lock_guard lock(mutex_);
  for (int a : used_groups) {
    for (int b : used_groups) {
      CacheSegment& segment = segments_[size_t(a) * group_count() + b];
      if (--segment.reference_count > 0) continue;
      free_pages_.insert(free_pages_.end(), segment.pages.begin(), segment.pages.end());
      segment = CacheSegment();
    }
  }
}

template <class T>
const T* KernelCache<T>::find(int row, int group) const {
  return slots_[get_slot_index(row, group)].kernel_row.load(std::memory_order_acquire);
}

template <class T>
T* KernelCache<T>::reserve_row(int row, int group) {
  const size_t length = round_up(group_size(group), kPadding);
  std::lock_guard lock(mutex_);
  Slot& slot = slots_[get_slot_index(row, group)];
  if (slot.is_reserved) return nullptr;
  CacheSegment& segment = segments_[size_t(get_group(row)) * group_count() + group];
  if (segment.free_count < length) {
    T* page = allocate_page();
    if (!page) return nullptr;
    segment.pages.push_back(page);
    segment.free_count = page_size_;
  }
  slot.is_reserved = true;
  segment.free_count -= length;
  return segment.pages.back() + segment.free_count;
}

template <class T>
void KernelCache<T>::publish(int row, int group, const T* kernel_row) {
  slots_[get_slot_index(row, group)].kernel_row.store(kernel_row, std::memory_order_release);
}

template <class T>
T* KernelCache<T>::allocate_page() {
  if (free_pages_.empty() && remaining_page_count_ > 0) {
    // The first allocation is small, so that a small fit reuses the allocator's free memory.
    const size_t bytes = allocations_.empty() ? kAllocationBytes / 16 : kAllocationBytes;
    const size_t page_count =
        std::clamp<size_t>(bytes / (page_size_ * sizeof(T)), 1, remaining_page_count_);
    T* allocation = allocations_.emplace_back(page_count * page_size_).data();
    for (size_t i = page_count; i-- > 0;) free_pages_.push_back(allocation + i * page_size_);
    remaining_page_count_ -= page_count;
  }
  if (free_pages_.empty()) return nullptr;
  T* page = free_pages_.back();
  free_pages_.pop_back();
  return page;
}

template class KernelCache<float>;
template class KernelCache<double>;

}  // namespace cusvm::cpu
