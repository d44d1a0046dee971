// The solver's two operations on the kernel matrix: a small submatrix, and K times a change of
// beta.
#pragma once

#include <optional>

#include "core/kernel_callback.hpp"
#include "core/train.hpp"
#include "cpu/kernel_cache.hpp"
#include "cpu/panel.hpp"

namespace cusvm::cpu {

// A sparse change of beta: values[i] is the change at rows[i].
struct BetaDeltas {
  std::vector<int> rows;
  std::vector<double> values;

  void add(int row, double delta) {
    if (delta == 0) return;
    rows.push_back(row);
    values.push_back(delta);
  }
};

// Shared by all the problems of a batch, and thread-safe. The order of each sum depends only on the
// data, never on the threads or on the contents of the cache.
template <class T>
class KernelMatrix {
 public:
  KernelMatrix(const Matrix<T>& matrix, const Batch& batch, std::span<const Task> tasks,
               const Settings& settings, const Ops<T>& ops, ThreadPool& pool);

  // out[a * stride + b] = K(rows[a], rows[b]). The number of rows is a multiple of kPadding.
  void compute_submatrix(Indices rows, T* out, int stride);

  // f[t] += sum_s deltas.values[s] K(targets[t], deltas.rows[s])
  void add_product(const BetaDeltas& deltas, Indices targets, double* f);

  // Returns the cycles of one outer iteration, without the cost of filling the cache.
  double estimate_iteration_cycles(size_t subproblem_size, size_t delta_count,
                                   size_t target_count) const;

  void release(const Problem& problem);

 private:
  struct Scratch {
    Panel<T> panel;
    Buffer<T> kernel_rows;
  };

  Scratch& scratch() { return scratch_[pool_.thread_id()]; }
  bool should_gather(Indices rows) const;
  bool is_complete_group_pair(Indices rows) const;
  bool gather_submatrix(Indices rows, T* out, int stride);
  void add_uncached_product(const BetaDeltas& deltas, Indices targets, double* f);
  void add_linear_product(const BetaDeltas& deltas, Indices targets, double* f);
  void add_cached_product(const BetaDeltas& deltas, int group, Indices targets, double* f);
  void fill_cache(Indices rows, int group);
  void compute_kernel_rows(Indices rows, Indices targets, T* const* kernel_rows, int offset);
  void compute_symmetric_rows(Indices rows, Indices targets, T* const* kernel_rows, int offset);

  const Matrix<T>& matrix_;
  const Kernel kernel_;
  const KernelCallback* const callback_;
  const Ops<T>& ops_;
  ThreadPool& pool_;
  GpuSwitch* const gpu_switch_;
  // In a search, kernel rows are reused so often that even cheap ones are worth caching.
  const bool is_search_;
  const double value_cycles_;
  const bool uses_weight_vector_;
  std::vector<int> all_rows_;
  std::vector<Scratch> scratch_;
  std::optional<KernelCache<T>> cache_;
};

}  // namespace cusvm::cpu
