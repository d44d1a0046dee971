// A thread's scratch space for kernel values: a panel of rows, and a tile against it.
#pragma once

#include "core/matrix.hpp"
#include "cpu/ops.hpp"

namespace cusvm::cpu {

// A stored entry costs about two dense columns, since it loads a vector for every multiply-add.
inline constexpr SparsityThresholds kSparsity{0.45, 12};

// Returns the cost of one column's term, in multiply-adds. ChiSquare needs a division.
inline double get_term_cost(KernelType kernel_type) {
  return kernel_type == KernelType::ChiSquare ? 10 : has_custom_term(kernel_type) ? 2 : 1;
}

// Returns the approximate number of cycles to compute one kernel value.
template <class T>
double estimate_value_cycles(const Matrix<T>& matrix, const Kernel& kernel, const Ops<T>& ops) {
  if (kernel.type == KernelType::Precomputed) return 2;
  return (6 + get_term_cost(kernel.type) * (0.5 * matrix.width + matrix.entries_per_row())) /
         ops.lane_count;
}

// Encodes the rows that all other rows are compared with. Precomputed values are not copied.
template <class T>
Matrix<T> make_reference_matrix(const RowSelection& rows, const Kernel& kernel, ThreadPool& pool) {
  Matrix<T> matrix;
  if (kernel.type == KernelType::Precomputed) {
    matrix.borrow(rows);
  } else {
    matrix.encode_reference(rows, kernel, kSparsity, pool);
  }
  return matrix;
}

// Transposes the listed rows of the row-major array `values` into the strips of a panel.
template <class T, class Value, class Interleave>
void pack_rows(const Ops<T>& ops, Interleave interleave, const Value* values, size_t width,
               Indices rows, Value* strips) {
  const int strip_lane_count = ops.strip_lane_count;
  for (int lane = 0; lane < int(rows.size()); lane += ops.lane_count) {
    const Value* row_pointers[kPadding];
    const int row_count = std::min(ops.lane_count, int(rows.size()) - lane);
    for (int i = 0; i < row_count; ++i) row_pointers[i] = values + rows[lane + i] * width;
    interleave(
        row_pointers, row_count, int(width),
        strips + lane / strip_lane_count * strip_lane_count * width + lane % strip_lane_count);
  }
}

template <class T>
class Panel {
 public:
  // With `uses_indicators`, both operands must be one matrix for which can_use_indicators() is
  // true.
  Panel(const Ops<T>& ops, const Kernel& kernel, bool uses_indicators = false)
      : ops_(ops), kernel_(kernel), uses_indicators_(uses_indicators) {}

  // If all sparse entries are equal, as in fingerprints, the sparse product only counts the shared
  // columns. The counts are bytes, so it loads a quarter as many vectors.
  static bool can_use_indicators(const Matrix<T>& matrix, const Kernel& kernel) {
    const auto equals_first = [&](Entry<T> e) { return e.value == matrix.entries[0].value; };
    return kIsFloat32<T> && !has_custom_term(kernel.type) &&
           std::ranges::all_of(matrix.entries, equals_first);
  }

  int capacity() const { return kPanelVectors * ops_.lane_count; }
  int vector_count() const { return vector_count_; }
  int lane_count() const { return vector_count_ * ops_.lane_count; }

  // Packs up to capacity() rows. The remaining lanes are zero.
  void pack(const Matrix<T>& matrix, Indices rows) {
    pack_sparse_and_bias(matrix, rows);
    if (kernel_.type == KernelType::Precomputed) return;
    dense_.resize(size_t(round_up(lane_count(), ops_.strip_lane_count)) * matrix.width);
    pack_rows(ops_, ops_.interleave, matrix.dense.data(), matrix.width, rows, dense_.data());
  }

  // Packs everything except the dense part, which finish() does not need.
  void pack_sparse_and_bias(const Matrix<T>& matrix, Indices rows) {
    source_ = &matrix;
    rows_ = rows;
    vector_count_ = ceil_div(int(rows.size()), ops_.lane_count);
    if (kernel_.type == KernelType::Precomputed) return;
    bias_.assign(lane_count(), 0);
    for (size_t lane = 0; lane < rows.size(); ++lane) bias_[lane] = matrix.bias[rows[lane]];
    pack_sparse();
  }

  // out[r * stride + lane] = K(rows[r] of `other_matrix`, the panel's row in that lane), for up to
  // kTileRows rows.
  void compute(const Matrix<T>& other_matrix, Indices rows, T* out, int stride) const {
    if (kernel_.type == KernelType::Precomputed) return read_precomputed(rows, out, stride);
    ops_.compute_dense_tile(kernel_.type, view(), other_matrix.view(), rows.data(),
                            int(rows.size()), out, stride);
    finish(other_matrix, rows, out, stride);
  }

  // Converts the dense products in `out` to kernel values.
  void finish(const Matrix<T>& other_matrix, Indices rows, T* out, int stride) const {
    ops_.finish_tile(kernel_, view(), other_matrix.view(), rows.data(), int(rows.size()), out,
                     stride);
  }

  // Like compute(), but writes to scratch space with a stride of lane_count().
  const T* compute_tile(const Matrix<T>& other_matrix, Indices rows) {
    tile_.resize(kTileRows * capacity());
    compute(other_matrix, rows, tile_.data(), lane_count());
    return tile_.data();
  }

 private:
  PanelView<T> view() const {
    return {vector_count_,  dense_.data(),        bias_.data(),
            sparse_.data(), column_slots_.data(), indicators_.data()};
  }

  // Only the columns that the packed rows use get a slot, so the cost is independent of the number
  // of input columns.
  void pack_sparse() {
    for (int column : used_columns_) column_slots_[column] = 0;
    used_columns_.clear();
    const auto for_each_entry = [&](auto function) {
      for (size_t lane = 0; lane < rows_.size(); ++lane) {
        const int64_t* start = &source_->entry_start[rows_[lane]];
        for (int64_t e = start[0]; e < start[1]; ++e) function(lane, source_->entries[e]);
      }
    };
    if (source_->width < source_->column_count) column_slots_.resize(source_->column_count);
    for_each_entry([&](size_t, Entry<T> entry) {
      if (column_slots_[entry.column] != 0) return;
      used_columns_.push_back(entry.column);
      column_slots_[entry.column] = int(used_columns_.size());
    });
    if (uses_indicators_) {
      const size_t lanes_per_vector = ops_.lane_count,
                   slot_size = kIndicatorVectors * lanes_per_vector;
      indicators_.assign((used_columns_.size() + 1) * slot_size, 0);
      return for_each_entry([&](size_t lane, Entry<T> entry) {
        const size_t vector = lane / lanes_per_vector;
        const size_t word = vector / kBytesPerWord * lanes_per_vector + lane % lanes_per_vector;
        indicators_[column_slots_[entry.column] * slot_size + word] |=
            1 << vector % kBytesPerWord * 8;
      });
    }
    sparse_.clear();
    sparse_.resize((used_columns_.size() + 1) * lane_count());
    std::ranges::fill(sparse_, 0);
    for_each_entry([&](size_t lane, Entry<T> entry) {
      sparse_[size_t(column_slots_[entry.column]) * lane_count() + lane] = entry.value;
    });
  }

  void read_precomputed(Indices columns, T* out, int stride) const {
    const auto copy_values = [&](const auto* data, size_t width, auto to_input_index) {
      for (size_t lane = 0; lane < size_t(lane_count()); ++lane) {
        const auto* values = data + to_input_index(rows_[std::min(lane, rows_.size() - 1)]) * width;
        for (size_t r = 0; r < columns.size(); ++r) {
          out[r * stride + lane] = T(values[to_input_index(columns[r])]);
        }
      }
    };
    const auto& borrowed_rows = source_->borrowed;
    if (!borrowed_rows) return copy_values(source_->dense.data(), source_->width, std::identity{});
    borrowed_rows->input.visit_values([&](const auto* data) {
      copy_values(data, borrowed_rows->input.column_count,
                  [&](int i) { return (*borrowed_rows)[i]; });
    });
  }

  const Ops<T>& ops_;
  const Kernel kernel_;
  const bool uses_indicators_;
  const Matrix<T>* source_ = nullptr;
  Indices rows_;
  int vector_count_ = 0;
  Buffer<T> dense_, sparse_, tile_;
  Buffer<uint32_t> indicators_;
  std::vector<T> bias_;
  std::vector<int> column_slots_, used_columns_;
};

// Returns up to `length` indices, starting at `first`.
inline Indices slice(Indices indices, int64_t first, int64_t length) {
  return indices.subspan(first, std::min<int64_t>(length, indices.size() - first));
}

}  // namespace cusvm::cpu
