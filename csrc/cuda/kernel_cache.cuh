// Caches whole rows of the kernel matrix for all problems. Rows get slots in the order in which
// their beta first changes, and memory is allocated as the slots fill.
#pragma once

#include <bit>
#include <deque>

#include "cuda/device_batch.cuh"
#include "cuda/memory.cuh"

namespace cusvm::cuda {

inline constexpr int kNoSlot = -1;  // all bytes set

struct SlotCounts {
  int reserved, filled;
};

// Every row that changes gets a slot index, but only the first `capacity` slots exist.
template <class T>
struct KernelCacheView {
  int capacity;
  int row_count;
  int page_bits;  // a page has 2^page_bits slots
  T* const* pages;
  int *slot_of_row, *row_of_slot;
  SlotCounts* counts;

  __device__ T* get_slot(int slot) const {
    return pages[slot >> page_bits] + int64_t(slot & ((1 << page_bits) - 1)) * row_count;
  }
  // The values are bitwise equal to those of compute_kernel_tile().
  __device__ const T* get_row(int row) const { return get_slot(slot_of_row[row]); }

  // Returns true if all rows of a tile are cached. Every warp checks all rows, so the warps agree.
  __device__ bool has_all_rows(ClampedList rows) const {
    static_assert(kTileRows == 2 * kWarp);
    const auto has_row = [&](int i) { return unsigned(slot_of_row[rows(i)]) < unsigned(capacity); };
    return capacity > 0 &&
           !__ballot_sync(kAllLanes, !(has_row(lane_index()) && has_row(lane_index() + kWarp)));
  }
};

// blockIdx.x is the problem, and blockIdx.y is a list of its pending update.
template <class T>
__global__ void reserve_rows(DeviceBatch<T> batch, KernelCacheView<T> cache) {
  const ProblemState& state = batch.states[blockIdx.x];
  if (int(blockIdx.y) >= state.update.list_count || state.update.reads_subproblem) return;
  const DeltaList list = state.update.lists[blockIdx.y];
  for (int k = threadIdx.x; k < list.count; k += blockDim.x) {
    const int row = batch.get_variables(state).delta_row[list.begin + k];
    if (atomicCAS(&cache.slot_of_row[row], kNoSlot, INT32_MAX) != kNoSlot) continue;
    const int slot = atomicAdd(&cache.counts->reserved, 1);
    cache.row_of_slot[slot] = row;
    atomicExch(&cache.slot_of_row[row], slot);
  }
}

// The blocks share the tiles of the newly reserved slots. Consecutive blocks take the same columns
// for a band of slots, so the data is read from device memory once for each band.
template <class Product, class T>
CUSVM_TILE_KERNEL fill_rows(DeviceBatch<T> batch, KernelCacheView<T> cache) {
  constexpr int kBandLength = 32 * kTileRows;  // the rows of a band fit in the L2 cache
  const int column_tile_count = ceil_div(cache.row_count, kTileColumns<T>);
  const int slot_end = minimum(cache.counts->reserved, cache.capacity);
  for (int band = cache.counts->filled; band < slot_end; band += kBandLength) {
    const int end = minimum(band + kBandLength, slot_end);
    const int row_tile_count = ceil_div(end - band, kTileRows);
    for (int item = blockIdx.x; item < row_tile_count * column_tile_count; item += gridDim.x) {
      const int first = band + item % row_tile_count * kTileRows;
      const int column = item / row_tile_count * kTileColumns<T>;
      ThreadTile<T> tile = compute_kernel_tile(
          batch.kernel, batch.matrix, ClampedList{cache.row_of_slot, {first, end}}, batch.matrix,
          ClampedRange{column, cache.row_count}, get_shared_memory<TileMemory<Product>>());
      unrolled<kThreadRows>([&](int i) {
        if (first + tile.a(i) >= end) return;
        T* values = cache.get_slot(first + tile.a(i)) + column;
        unrolled<kThreadColumns<T>>([&](int j) {
          if (column + tile.b(j) < cache.row_count) values[tile.b(j)] = tile.value[i][j];
        });
      });
    }
  }
}

// The host side of the cache, which owns the memory.
template <class T>
class KernelCache {
 public:
  KernelCache(int row_count, size_t max_bytes)
      : row_count_(row_count),
        max_capacity_(int(std::min<size_t>(max_bytes / (row_count * sizeof(T)), row_count))) {
    if (max_capacity_ == 0) return;
    const size_t slots_per_page =
        std::min<size_t>(kPageBytes / (row_count * sizeof(T)), max_capacity_ / kMinPageCount);
    page_bits_ = std::bit_width(slots_per_page / 2);
    page_table_.resize((max_capacity_ >> page_bits_) + 1);
    row_of_slot_.resize(row_count);
    slot_of_row_.resize(row_count);
    slot_of_row_.fill_bytes(0xff);
    counts_.resize(1);
    counts_.fill_bytes(0);
  }

  KernelCacheView<T> view() const {
    return {capacity_,           row_count_,          page_bits_,    page_table_.data(),
            slot_of_row_.data(), row_of_slot_.data(), counts_.data()};
  }

  // Caches the rows of the pending updates, of which at most `max_new_row_count` are not cached
  // yet.
  void add_pending_rows(const DeviceBatch<T>& batch, unsigned problem_count,
                        int64_t max_new_row_count) {
    if (max_capacity_ == 0) return;
    launch(reserve_rows<T>, dim3(problem_count, batch.max_set_count), kThreads, batch, view());
    max_reserved_ += max_new_row_count;
    if (max_reserved_ > capacity_ && capacity_ < max_capacity_) {
      max_reserved_ = counts_.to_host()[0].reserved;
      while (capacity_ < std::min<int64_t>(max_reserved_, max_capacity_)) add_page();
    }
    if (capacity_ == 0) return;
    const int64_t tile_count =
        int64_t(ceil_div(row_count_, kTileColumns<T>)) * ceil_div(capacity_, kTileRows);
    dispatch_product(batch.matrix, [&]<class Product>(Product) {
      launch(fill_rows<Product, T>, get_grid_width(tile_count), kTileThreads, batch, view());
    });
  }

 private:
  // Large enough to amortise the allocation time, and small enough that the last page wastes
  // little.
  static constexpr size_t kPageBytes = size_t{256} << 20;
  static constexpr int kMinPageCount = 4;

  void add_page() {
    const int slot_count = std::min(1 << page_bits_, max_capacity_ - capacity_);
    try {
      pages_.emplace_back(size_t(slot_count) * row_count_);
    } catch (const std::bad_alloc&) {
      max_capacity_ = capacity_;  // another process has allocated the memory in the meantime
      return;
    }
    T* const page = pages_.back().data();
    upload(page_table_.data() + pages_.size() - 1, &page, 1);
    capacity_ += slot_count;
  }

  int row_count_, max_capacity_, capacity_ = 0, page_bits_ = 0;
  int64_t max_reserved_ = 0;  // an upper bound that needs no synchronisation
  std::deque<DeviceBuffer<T>> pages_;
  DeviceBuffer<T*> page_table_;
  DeviceBuffer<int> slot_of_row_, row_of_slot_;
  DeviceBuffer<SlotCounts> counts_;
};

}  // namespace cusvm::cuda
