#include "cpu/kernel_matrix.hpp"

#include "core/compensated_sum.hpp"

namespace cusvm::cpu {
namespace {

// The cost of writing a value to memory and reading it back. Cheaper values are recomputed.
constexpr double kMinCachedValueCycles = 3;
// A search reads each kernel row often, so its threshold is lower. Up to kMaxSmallSearchRowCount
// rows the values mostly stay in the hardware cache, and caching always pays.
constexpr double kMinSearchCachedValueCycles = 2;
constexpr int kMaxSmallSearchRowCount = 5000;
// Gathering a submatrix from the cache pays above this cost per value. It allows for symmetry, by
// which only half of a submatrix has to be computed.
constexpr double kGatherCycles = 6;
// The costs of reading K(i, j) as K(j, i) from another kernel row. Rows of up to kMaxWarmRowLength
// values stay in the hardware cache, and longer ones come from main memory.
constexpr double kWarmSymmetricReadCycles = 12;
constexpr double kColdSymmetricReadCycles = 24;
constexpr int kMaxWarmRowLength = 512;
constexpr double kCachedReadCycles = 0.5;
// The number of targets whose gradient stays in the L1 cache while kernel rows are added to it.
constexpr int kTargetChunkSize = 32 * kTileRows;

// Updating a linear kernel's gradient through its weight vector costs a pass over the data in each
// outer iteration. Wide rows need many iterations, so for few wide rows it is cheaper to compute
// each kernel row once, as for the other kernels.
template <class T>
bool should_use_weight_vector(const Matrix<T>& matrix, const Kernel& kernel) {
  constexpr double kMinWideRowValues = 256;
  constexpr double kMaxRowsPerValue = 12;
  const double values_per_row = matrix.width + matrix.entries_per_row();
  return kernel.type == KernelType::Linear &&
         (values_per_row < kMinWideRowValues ||
          matrix.row_count > kMaxRowsPerValue * values_per_row);
}

// An uncompensated sum, which is precise enough for float32 rows.
struct PlainSum {
  double sum = 0;

  void add(double a, double b) { sum += a * b; }
  double value() const { return sum; }
};

// Reads K(row, target) as K(target, row) from the targets' cached kernel rows. `rows` must ascend.
template <class T>
class SymmetricReader {
 public:
  SymmetricReader(const KernelCache<T>& cache, Indices rows) : cache_(cache) {
    for (int row : rows) {
      const int group = cache.get_group(row);
      if (groups_.empty() || groups_.back().group != group) groups_.push_back({group, {}});
      groups_.back().columns.push_back(row - cache.group_begin(group));
    }
  }

  bool is_cached(int target) const {
    return std::ranges::all_of(
        groups_, [&](const GroupColumns& entry) { return cache_.find(target, entry.group); });
  }

  void read(int target, T* out) const {
    for (const GroupColumns& entry : groups_) {
      const T* kernel_row = cache_.find(target, entry.group);
      for (int column : entry.columns) *out++ = kernel_row[column];
    }
  }

  void prefetch(int target) const {
    for (const GroupColumns& entry : groups_) {
      const T* kernel_row = cache_.find(target, entry.group);
      if (!kernel_row) return;
      for (int column : entry.columns) __builtin_prefetch(kernel_row + column, 0, 1);
    }
  }

 private:
  struct GroupColumns {
    int group;
    std::vector<int> columns;
  };

  const KernelCache<T>& cache_;
  std::vector<GroupColumns> groups_;
};

}  // namespace

template <class T>
KernelMatrix<T>::KernelMatrix(const Matrix<T>& matrix, const Batch& batch,
                              std::span<const Task> tasks, const Settings& settings,
                              const Ops<T>& ops, ThreadPool& pool)
    : matrix_(matrix),
      kernel_(batch.kernel),
      callback_(batch.kernel_callback),
      ops_(ops),
      pool_(pool),
      gpu_switch_(settings.gpu_switch),
      is_search_(batch.is_search),
      value_cycles_(cpu::estimate_value_cycles(matrix, kernel_, ops)),
      uses_weight_vector_(should_use_weight_vector(matrix, kernel_)),
      scratch_(pool.size(),
               {Panel<T>(ops, kernel_, Panel<T>::can_use_indicators(matrix, kernel_)), {}}) {
  if (uses_weight_vector_ || kernel_.type == KernelType::Precomputed) return;
  const double min_search_cycles =
      matrix.row_count > kMaxSmallSearchRowCount ? kMinSearchCachedValueCycles : 0;
  if (value_cycles_ < (is_search_ ? min_search_cycles : kMinCachedValueCycles)) return;
  cache_.emplace(std::vector<int>(batch.class_start.begin(), batch.class_start.end()),
                 settings.cache_bytes);
  for (const Task& task : tasks) cache_->register_problem(*task.problem);
  all_rows_.resize(matrix.row_count);
  std::iota(all_rows_.begin(), all_rows_.end(), 0);
}

template <class T>
double KernelMatrix<T>::estimate_iteration_cycles(size_t subproblem_size, size_t delta_count,
                                                  size_t target_count) const {
  const double target_cycles = uses_weight_vector_
                                   ? value_cycles_ * ops_.lane_count
                                   : delta_count * (cache_ ? kCachedReadCycles : value_cycles_);
  return subproblem_size * subproblem_size * value_cycles_ / 2 + target_count * target_cycles;
}

template <class T>
void KernelMatrix<T>::release(const Problem& problem) {
  if (cache_) cache_->release(problem);
}

template <class T>
void KernelMatrix<T>::compute_submatrix(Indices rows, T* out, int stride) {
  if constexpr (!kIsFloat32<T>) {
    if (callback_) return callback_->compute_submatrix(rows, out, stride);
  }
  if (should_gather(rows) && gather_submatrix(rows, out, stride)) return;
  // Each panel is multiplied with the rows up to its own, and the transpose fills the other
  // triangle. The panels with the most work start first. A precomputed matrix may be asymmetric,
  // so both of its triangles are read, by rows as in add_product and in LIBSVM.
  const bool is_symmetric = kernel_.type != KernelType::Precomputed;
  const int panel_capacity = scratch().panel.capacity();
  const int panel_count = ceil_div(int(rows.size()), panel_capacity);
  const auto process_range = [&](int64_t begin, int64_t end) {
    Panel<T>& panel = scratch().panel;
    std::vector<T*> transposed_rows(panel_capacity);
    for (int p = int(begin); p < end; ++p) {
      const int b = (panel_count - 1 - p) * panel_capacity;
      panel.pack(matrix_, slice(rows, b, panel_capacity));
      const int lane_count = panel.lane_count();
      for (int lane = 0; lane < lane_count; ++lane)
        transposed_rows[lane] = out + (b + lane) * stride;
      const int column_count = is_symmetric ? b + lane_count : int(rows.size());
      for (int a = 0; a < column_count; a += kTileRows) {
        const Indices tile_rows = slice(rows.first(column_count), a, kTileRows);
        const T* tile = panel.compute_tile(matrix_, tile_rows);
        const int row_count = int(tile_rows.size());
        const int upper_row_count = is_symmetric ? std::clamp(b - a, 0, row_count) : 0;
        ops_.transpose(tile, row_count, panel.vector_count(), transposed_rows.data(), lane_count,
                       a);
        for (int r = 0; r < upper_row_count; ++r)
          std::copy_n(tile + r * lane_count, lane_count, out + (a + r) * stride + b);
      }
    }
  };
  pool_.parallel_for(panel_count, panel_capacity * rows.size() * value_cycles_ / 2, process_range);
}

// Gathering first computes the missing kernel rows, although only those whose beta then changes are
// needed.
template <class T>
bool KernelMatrix<T>::should_gather(Indices rows) const {
  constexpr int kMinRowsPerMiss = 4;
  // Outside a search, the kernel rows come from main memory.
  constexpr double kColdFactor = 4;
  if (!cache_ || value_cycles_ <= kGatherCycles) return false;
  // With this many groups, other problems need the missing kernel rows too.
  constexpr int kMinSharingGroupCount = 4;
  const bool is_shared = cache_->group_count() >= kMinSharingGroupCount;
  if (is_search_ || (is_shared && is_complete_group_pair(rows))) return true;
  if (value_cycles_ <= kGatherCycles * kColdFactor) return false;
  const auto is_missing = [&](int row) { return !cache_->find(row, cache_->get_group(rows[0])); };
  return is_shared || kMinRowsPerMiss * std::ranges::count_if(rows, is_missing) < std::ssize(rows);
}

// Returns whether `rows` are all the rows of exactly two groups. The values within each group then
// also serve its other pairs, and those between the two are computed once and read by symmetry.
template <class T>
bool KernelMatrix<T>::is_complete_group_pair(Indices rows) const {
  if (value_cycles_ <= kWarmSymmetricReadCycles) return false;
  const auto [low, high] = std::ranges::minmax(rows);
  const int a = cache_->get_group(low), b = cache_->get_group(high);
  const int size = cache_->group_size(a) + cache_->group_size(b);
  return a != b && std::ssize(rows) >= size && std::ranges::all_of(rows, [&](int row) {
           return row < cache_->group_end(a) || row >= cache_->group_begin(b);
         });
}

// Returns false if a kernel row does not fit in the cache.
template <class T>
bool KernelMatrix<T>::gather_submatrix(Indices rows, T* out, int stride) {
  std::vector<int> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int b) { return cache_->get_group(rows[b]); });
  for (auto first = order.begin(), last = first; first < order.end(); first = last) {
    const int group = cache_->get_group(rows[*first]), base = cache_->group_begin(group);
    last = std::find_if(first, order.end(),
                        [&](int b) { return cache_->get_group(rows[b]) != group; });
    fill_cache(rows, group);
    if (!std::ranges::all_of(rows, [&](int row) { return cache_->find(row, group); })) return false;
    // The leading rows that are consecutive in both the submatrix and the kernel row are copied as
    // one range.
    const auto contiguous_end = std::adjacent_find(
        first, last, [&](int b, int next) { return next != b + 1 || rows[next] != rows[b] + 1; });
    // The hardware prefetcher follows a kernel row that is read in ascending order.
    std::ranges::sort(contiguous_end, last, {}, [&](int b) { return rows[b]; });
    pool_.parallel_for(rows.size(), (last - first) * kGatherCycles,
                       [&](int64_t begin, int64_t end) {
                         for (int64_t a = begin; a < end; ++a) {
                           const T* kernel_row = cache_->find(rows[a], group);
                           std::copy_n(kernel_row + rows[*first] - base, contiguous_end - first,
                                       out + a * stride + *first);
                           for (int b : std::span(contiguous_end, last))
                             out[a * stride + b] = kernel_row[rows[b] - base];
                         }
                       });
  }
  return true;
}

template <class T>
void KernelMatrix<T>::add_product(const BetaDeltas& deltas, Indices targets, double* f) {
  if (deltas.rows.empty() || targets.empty()) return;
  if (callback_) return callback_->add_product(deltas.rows, deltas.values, targets, f);
  if (uses_weight_vector_) return add_linear_product(deltas, targets, f);
  if (!cache_) return add_uncached_product(deltas, targets, f);
  for (size_t begin = 0, end = 0; begin < targets.size(); begin = end) {
    const int group = cache_->get_group(targets[begin]), limit = cache_->group_end(group);
    do {
      ++end;
    } while (end < targets.size() && targets[end] > targets[end - 1] && targets[end] < limit);
    add_cached_product(deltas, group, targets.subspan(begin, end - begin), f + begin);
  }
}

template <class T>
void KernelMatrix<T>::add_uncached_product(const BetaDeltas& deltas, Indices targets, double* f) {
  std::vector<T> coef(deltas.values.begin(), deltas.values.end());
  coef.resize(round_up(coef.size(), kPadding));
  const auto process_range = [&](int64_t begin, int64_t end) {
    Panel<T>& panel = scratch().panel;
    for (size_t s = 0; s < deltas.rows.size(); s += panel.capacity()) {
      panel.pack(matrix_, slice(deltas.rows, s, panel.capacity()));
      for (int64_t t = begin; t < end; t += kTileRows) {
        const Indices rows = slice(targets.first(end), t, kTileRows);
        ops_.reduce_lanes(panel.compute_tile(matrix_, rows), int(rows.size()), panel.vector_count(),
                          &coef[s], f + t);
      }
    }
  };
  pool_.parallel_for(targets.size(), coef.size() * value_cycles_, process_range, 8 * kTileRows);
}

// Computes the change of the weight vector, and then its product with each target.
template <class T>
void KernelMatrix<T>::add_linear_product(const BetaDeltas& deltas, Indices targets, double* f) {
  const size_t width = matrix_.width;
  const auto get_entries = [&](int row) {
    return std::span(matrix_.entries.data() + matrix_.entry_start[row],
                     matrix_.entries.data() + matrix_.entry_start[row + 1]);
  };
  using Sum = std::conditional_t<kIsFloat32<T>, PlainSum, CompensatedSum>;
  std::vector<Sum> dense_sums(width),
      sparse_sums(matrix_.entries.empty() ? 0 : matrix_.column_count);
  for (size_t s = 0; s < deltas.rows.size(); ++s) {
    const T* x = matrix_.dense.data() + deltas.rows[s] * width;
    for (size_t c = 0; c < width; ++c) dense_sums[c].add(deltas.values[s], x[c]);
    for (const Entry<T>& e : get_entries(deltas.rows[s]))
      sparse_sums[e.column].add(deltas.values[s], e.value);
  }
  std::vector<double> dense_weights(width);
  std::ranges::transform(dense_sums, dense_weights.begin(), &Sum::value);
  pool_.parallel_for(targets.size(), value_cycles_ * ops_.lane_count,
                     [&](int64_t begin, int64_t end) {
                       for (int64_t t = begin; t < end; ++t) {
                         const T* x = matrix_.dense.data() + targets[t] * width;
                         double sum = 0;
#pragma omp simd reduction(+ : sum)
                         for (size_t c = 0; c < width; ++c) sum += dense_weights[c] * x[c];
                         for (const Entry<T>& e : get_entries(targets[t]))
                           sum += sparse_sums[e.column].value() * e.value;
                         f[t] += sum;
                       }
                     });
}

// `targets` must ascend within `group`.
template <class T>
void KernelMatrix<T>::add_cached_product(const BetaDeltas& deltas, int group, Indices targets,
                                         double* f) {
  if (gpu_switch_) {
    const auto is_first_request = [&](int row) { return cache_->mark_requested(row, group); };
    gpu_switch_->add_each(std::ranges::count_if(deltas.rows, is_first_request),
                          cache_->group_size(group) * value_cycles_);
  }
  fill_cache(deltas.rows, group);
  const int delta_count = int(deltas.rows.size()), base = cache_->group_begin(group);
  std::vector<const T*> kernel_rows(delta_count);
  for (int s = 0; s < delta_count; ++s) kernel_rows[s] = cache_->find(deltas.rows[s], group);
  const auto miss_count = std::ranges::count(kernel_rows, nullptr);

  const auto add_chunk = [&](Indices rows, double* sums) {
    const int target_count = int(rows.size()), panel_capacity = scratch().panel.capacity();
    const bool is_contiguous = rows.back() - rows.front() == target_count - 1;
    std::vector<int> uncached_rows;
    std::vector<T*> scratch_rows;
    for (int first = 0, last = 0; first < delta_count; first = last) {
      // Kernel rows that are not cached are computed for these targets only, one panel at a time.
      for (uncached_rows.clear(); last < delta_count && int(uncached_rows.size()) < panel_capacity;
           ++last) {
        if (!kernel_rows[last]) uncached_rows.push_back(deltas.rows[last]);
      }
      if (!uncached_rows.empty()) {
        scratch().kernel_rows.resize(size_t(panel_capacity) * kTargetChunkSize);
        scratch_rows.resize(panel_capacity);
        for (int i = 0; i < panel_capacity; ++i)
          scratch_rows[i] = &scratch().kernel_rows[size_t(i) * kTargetChunkSize];
        compute_kernel_rows(uncached_rows, rows, scratch_rows.data(), 0);
      }
      for (int s = first, scratch_index = 0, end; s < last; s = end) {
        for (end = s + 1; end < last && !kernel_rows[end] == !kernel_rows[s];) ++end;
        if (kernel_rows[s]) {
          ops_.accumulate_kernel_rows(
              &kernel_rows[s], &deltas.values[s], end - s, is_contiguous ? nullptr : rows.data(),
              is_contiguous ? rows.front() - base : base, target_count, sums);
        } else {
          ops_.accumulate_kernel_rows(&scratch_rows[scratch_index], &deltas.values[s], end - s,
                                      nullptr, 0, target_count, sums);
          scratch_index += end - s;
        }
      }
    }
  };
  const auto process_range = [&](int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; t += kTargetChunkSize) {
      add_chunk(slice(targets.first(end), t, kTargetChunkSize), f + t);
    }
  };
  pool_.parallel_for(targets.size(), delta_count * kCachedReadCycles + miss_count * value_cycles_,
                     process_range, kTileRows);
}

// Kernel rows cover the whole group even while targets are shrunk, because unshrinking needs them.
template <class T>
void KernelMatrix<T>::fill_cache(Indices rows, int group) {
  std::vector<int> reserved_rows;
  std::vector<T*> kernel_rows;
  std::vector<int> missing_rows;
  std::ranges::copy_if(rows, std::back_inserter(missing_rows),
                       [&](int row) { return !cache_->find(row, group); });
  std::ranges::sort(missing_rows);
  for (int row : missing_rows) {
    if (T* kernel_row = cache_->reserve_row(row, group)) {
      reserved_rows.push_back(row);
      kernel_rows.push_back(kernel_row);
    }
  }
  if (reserved_rows.empty()) return;
  const int first = cache_->group_begin(group), length = cache_->group_size(group);
  const auto process_range = [&](int64_t begin, int64_t end) {
    const Indices targets = Indices(all_rows_).subspan(first + begin, end - begin);
    if (value_cycles_ >
        (length <= kMaxWarmRowLength ? kWarmSymmetricReadCycles : kColdSymmetricReadCycles)) {
      compute_symmetric_rows(reserved_rows, targets, kernel_rows.data(), int(begin));
    } else {
      compute_kernel_rows(reserved_rows, targets, kernel_rows.data(), int(begin));
    }
  };
  pool_.parallel_for(length, round_up(reserved_rows.size(), ops_.lane_count) * value_cycles_,
                     process_range, 4 * kTileRows);
  for (size_t i = 0; i < reserved_rows.size(); ++i)
    cache_->publish(reserved_rows[i], group, kernel_rows[i]);
}

// kernel_rows[s][offset + t] = K(rows[s], targets[t])
template <class T>
void KernelMatrix<T>::compute_kernel_rows(Indices rows, Indices targets, T* const* kernel_rows,
                                          int offset) {
  Panel<T>& panel = scratch().panel;
  for (size_t s = 0; s < rows.size(); s += panel.capacity()) {
    const Indices packed_rows = slice(rows, s, panel.capacity());
    panel.pack(matrix_, packed_rows);
    for (size_t t = 0; t < targets.size(); t += kTileRows) {
      const Indices tile_rows = slice(targets, t, kTileRows);
      ops_.transpose(panel.compute_tile(matrix_, tile_rows), int(tile_rows.size()),
                     panel.vector_count(), kernel_rows + s, int(packed_rows.size()),
                     offset + int(t));
    }
  }
}

// Like compute_kernel_rows, but reads the values of each target whose own kernel rows are cached.
// `rows` must ascend, and `targets` must be consecutive.
template <class T>
void KernelMatrix<T>::compute_symmetric_rows(Indices rows, Indices targets, T* const* kernel_rows,
                                             int offset) {
  Panel<T>& panel = scratch().panel;
  constexpr int kPrefetchDistance = 6;  // in targets; hides the latency of main memory
  Buffer<T>& tile = scratch().kernel_rows;
  tile.resize(std::max<size_t>(tile.size(), kTileRows * panel.capacity()));
  for (size_t s = 0; s < rows.size(); s += panel.capacity()) {
    const Indices packed_rows = slice(rows, s, panel.capacity());
    const SymmetricReader<T> reader(*cache_, packed_rows);
    std::vector<int> uncached_targets;
    std::ranges::copy_if(targets, std::back_inserter(uncached_targets),
                         [&](int target) { return !reader.is_cached(target); });
    if (!uncached_targets.empty()) panel.pack(matrix_, packed_rows);
    const int lane_count = round_up(int(packed_rows.size()), ops_.lane_count);
    const T* computed_tile = nullptr;
    for (size_t t = 0, uncached_index = 0; t < targets.size(); t += kTileRows) {
      const Indices tile_rows = slice(targets, t, kTileRows);
      T* out = tile.data();
      for (int target : tile_rows) {
        reader.prefetch(std::min(target + kPrefetchDistance, targets.back()));
        if (uncached_index < uncached_targets.size() &&
            uncached_targets[uncached_index] == target) {
          if (uncached_index % kTileRows == 0)
            computed_tile =
                panel.compute_tile(matrix_, slice(uncached_targets, uncached_index, kTileRows));
          std::copy_n(computed_tile + uncached_index++ % kTileRows * lane_count, lane_count, out);
        } else {
          reader.read(target, out);
        }
        out += lane_count;
      }
      ops_.transpose(tile.data(), int(tile_rows.size()), lane_count / ops_.lane_count,
                     kernel_rows + s, int(packed_rows.size()), offset + int(t));
    }
  }
}

template class KernelMatrix<float>;
template class KernelMatrix<double>;

}  // namespace cusvm::cpu
