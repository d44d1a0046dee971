#include "core/matrix.hpp"

#include <map>
#include <numeric>

namespace cusvm {
namespace {

// Limits on gamma |x|^2, the factor by which the expanded distance magnifies rounding errors. An
// outlier is far from all other rows, so its limit is kOutlierFactor times that of the mean.
template <class T>
constexpr double kMaxMeanExponent = kIsFloat32<T> ? 8 : 1e4;
constexpr double kOutlierFactor = 64;
// Limits the memory used by sparse columns that are made dense because of their large values.
// float64 has no higher precision to switch to, so it may also use up to kMaxDensifiedValues.
constexpr size_t kMaxDensifiedColumns = 64;
template <class T>
constexpr size_t kMaxDensifiedValues = kIsFloat32<T> ? 0 : size_t{1} << 26;

template <class T>
double sum_norm_terms(KernelType kernel_type, const T* x, int count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int k = 0; k < count; ++k) sum += compute_norm_term(kernel_type, x[k]);
  return sum;
}

double find_max_magnitude(const Input& input, int64_t row) {
  const int64_t begin = input.is_sparse() ? input.row_start[row] : row * input.column_count;
  const int64_t end = input.is_sparse() ? input.row_start[row + 1] : begin + input.column_count;
  double result = 0;
  input.visit_values([&]<class Source>(const Source* x) {
    Source max_value = 0;
#pragma omp simd reduction(max : max_value)
    for (int64_t e = begin; e < end; ++e) max_value = maximum(std::abs(x[e]), max_value);
    result = max_value;
  });
  return result;
}

// encode_dense_row() and encode_sparse_row() write a row's dense part to `dense` and its sparse
// part to `entry`. They return the end of the written entries.
template <class T, class Source>
Entry<T>* encode_dense_row(const Source* x, double scale, const Layout& layout, T* dense,
                           Entry<T>* entry) {
  const double* shift = layout.shift.data();
  if (layout.sparse_columns.empty() && !layout.dense_index.empty()) {
    for (size_t c = 0; c < layout.dense_columns.size(); ++c) dense[c] = T(x[c] * scale - shift[c]);
    return entry;
  }
  for (int c : layout.dense_columns) *dense++ = T(x[c] * scale - shift[c]);
  for (int c : layout.sparse_columns) {
    const T value = T(x[c] * scale - shift[c]);
    *entry = {c, value};
    entry += value != 0;
  }
  return entry;
}

template <class T>
Entry<T>* encode_sparse_row(const Input& input, int64_t row, double scale, const Layout& layout,
                            T* dense, Entry<T>* entry) {
  const auto store_value = [&](int c, double x) {
    const T value = T(x * scale - layout.shift[c]);
    if (layout.dense_index[c] != Layout::kSparse) {
      dense[layout.dense_index[c]] = value;
    } else if (value != 0) {
      *entry++ = {c, value};
    }
  };
  auto implicit_column = layout.dense_or_shifted_columns.begin();
  input.for_each_value(row, [&](int c, double x) {
    for (; implicit_column != layout.dense_or_shifted_columns.end() && *implicit_column <= c;
         ++implicit_column) {
      if (*implicit_column < c) store_value(*implicit_column, 0);
    }
    store_value(c, x);
  });
  for (; implicit_column != layout.dense_or_shifted_columns.end(); ++implicit_column) {
    store_value(*implicit_column, 0);
  }
  return entry;
}

// Encodes `row` of the input as row i of the matrix, but appends its sparse entries to `entries`.
template <class T>
void encode_row(const Input& input, int64_t row, const Layout& layout, KernelType kernel_type,
                Matrix<T>& matrix, int i, Buffer<Entry<T>>& entries) {
  const size_t entry_offset = entries.size();
  entries.resize(entry_offset + (input.is_sparse()
                                     ? input.row_start[row + 1] - input.row_start[row] +
                                           layout.dense_or_shifted_columns.size()
                                     : layout.sparse_columns.size()));
  T* dense = matrix.dense.data() + size_t(i) * matrix.width;
  Entry<T>* const entries_begin = entries.data() + entry_offset;
  Entry<T>* entries_end = entries_begin;
  const double scale = is_normalized(kernel_type)
                           ? compute_row_scale<T>(kernel_type, find_max_magnitude(input, row))
                           : 1;
  if (input.is_sparse()) {
    entries_end = encode_sparse_row(input, row, scale, layout, dense, entries_begin);
  } else {
    input.visit_values([&](const auto* x) {
      entries_end =
          encode_dense_row(x + row * input.column_count, scale, layout, dense, entries_begin);
    });
  }
  Norm norm{sum_norm_terms(kernel_type, dense, matrix.width), 0};
  for (const Entry<T>* e = entries_begin; e < entries_end; ++e) {
    norm.sparse += compute_norm_term(kernel_type, e->value);
  }
  if (!std::isfinite(norm.dense + norm.sparse)) input.require_finite(row);
  matrix.norms[i] = norm;
  matrix.entry_start[i + 1] = entries_end - entries_begin;
  entries.resize(entry_offset + (entries_end - entries_begin));
}

// Returns the sparse columns whose values are too large for the expanded distance, in descending
// order of their maximum.
template <class T>
std::vector<int> find_oversized_columns(const Matrix<T>& matrix, const Kernel& kernel) {
  if (!is_radial(kernel.type)) return {};
  const double limit = kMaxMeanExponent<T> * kOutlierFactor / kernel.gamma;
  std::map<int, double> max_terms;
  for (const auto [column, value] : matrix.entries) {
    const double term = compute_norm_term(kernel.type, value);
    if (term > limit) max_terms[column] = std::max(max_terms[column], term);
  }
  std::vector<int> columns;
  for (const auto& [column, term] : max_terms) columns.push_back(column);
  std::ranges::stable_sort(columns, [&](int a, int b) { return max_terms[a] > max_terms[b]; });
  const size_t max_count =
      std::max(kMaxDensifiedColumns, kMaxDensifiedValues<T> / std::max(matrix.row_count, 1));
  columns.resize(std::min(columns.size(), max_count));
  return columns;
}

}  // namespace

template <class T>
bool needs_direct_sum(const Kernel& kernel, std::span<const Norm> norms) {
  if (kernel.type != KernelType::Rbf) return has_custom_term(kernel.type);
  double sum = 0, max_norm = 0;
  for (const Norm& norm : norms) {
    sum += norm.dense;
    max_norm = std::max(max_norm, norm.dense);
  }
  return kernel.gamma * std::max(sum / norms.size(), max_norm / kOutlierFactor) >
         kMaxMeanExponent<T>;
}

template <class T>
void Matrix<T>::encode(const RowSelection& source, const Layout& layout, const Kernel& kernel,
                       ThreadPool& pool) {
  const Input& input = source.input;
  row_count = source.row_count;
  width = int(layout.dense_columns.size());
  column_count = input.column_count;
  dense.clear();
  dense.resize(size_t(row_count) * width);
  norms.resize(row_count);
  entry_start.assign(row_count + 1, 0);

  std::mutex mutex;
  std::map<int64_t, Buffer<Entry<T>>> entry_chunks;
  pool.parallel_for(row_count, 20 + width + 2 * input.values_per_row(),
                    [&](int64_t begin, int64_t end) {
                      Buffer<Entry<T>> chunk;
                      for (int i = int(begin); i < end; ++i) {
                        encode_row(input, source[i], layout, kernel.type, *this, i, chunk);
                      }
                      std::lock_guard lock(mutex);
                      entry_chunks[begin] = std::move(chunk);
                    });
  std::partial_sum(entry_start.begin(), entry_start.end(), entry_start.begin());
  entries.clear();
  entries.resize(entry_start[row_count]);
  for (auto& [begin, chunk] : entry_chunks) {
    std::ranges::copy(chunk, entries.begin() + entry_start[begin]);
    chunk = Buffer<Entry<T>>();
  }
  set_bias(layout, kernel);
}

template <class T>
Layout Matrix<T>::encode_reference(const RowSelection& source, Layout layout, const Kernel& kernel,
                                   ThreadPool& pool) {
  encode(source, layout, kernel, pool);
  if (const std::vector<int> oversized = find_oversized_columns(*this, kernel);
      !oversized.empty()) {
    layout.make_dense(oversized);
    encode(source, layout, kernel, pool);
  }
  layout.uses_direct_sum = needs_direct_sum<T>(kernel, norms);
  if (layout.remove_lossy_shifts<T>()) encode(source, layout, kernel, pool);
  if (kIsFloat32<T>) set_checksums(pool);
  set_bias(layout, kernel);
  return layout;
}

template <class T>
void Matrix<T>::borrow(const RowSelection& source) {
  // The norms only set the scale of the rounding errors, so a sample of the columns is enough.
  constexpr int kSampleColumnCount = 8;
  borrowed.emplace(source);
  row_count = source.row_count;
  norms.assign(row_count, {});
  const int stride = row_count / kSampleColumnCount + 1;
  source.input.visit_values([&](const auto* values) {
    for (int i = 0; i < row_count; ++i) {
      const auto* x = values + source[i] * source.input.column_count;
      for (int c = i % stride; c < row_count; c += stride) {
        norms[i].dense += double(stride) * x[source[c]] * x[source[c]];
      }
    }
  });
}

template <class T>
void Matrix<T>::set_checksums(ThreadPool& pool) {
  pool.parallel_for(row_count, width + entries_per_row(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int c = 0; c < width; ++c) sum += compute_checksum_term(c, dense[i * width + c]);
      for (int64_t e = entry_start[i]; e < entry_start[i + 1]; ++e) {
        sum += compute_checksum_term(width + entries[e].column, entries[e].value);
      }
      norms[i].checksum = sum;
    }
  });
}

template <class T>
void Matrix<T>::set_bias(const Layout& layout, const Kernel& kernel) {
  uses_direct_sum = layout.uses_direct_sum;
  bias.resize(row_count);
  for (int i = 0; i < row_count; ++i) bias[i] = compute_bias<T>(kernel, uses_direct_sum, norms[i]);
}

template struct Matrix<float>;
template struct Matrix<double>;
template bool needs_direct_sum<float>(const Kernel&, std::span<const Norm>);
template bool needs_direct_sum<double>(const Kernel&, std::span<const Norm>);

}  // namespace cusvm
