// Compiled once for each instruction set, whose name is CUSVM_ISA.
#include "linear/loops.hpp"

#include "cpu/simd/vector.hpp"

namespace cusvm::linear {
namespace {

using cpu::broadcast, cpu::load, cpu::store;
using Vector = cpu::Vec<double>;

constexpr int kLanes = cpu::kLanes<double>;
constexpr double kInfinity = __builtin_inf();
constexpr int kCacheLineBytes = 64;
constexpr int kMaxPrefetchBytes = 512;  // the hardware prefetcher follows longer rows
constexpr int kPrefetchDistance = 3;    // in rows
constexpr int kStripVectors = 3;        // with kStripRows, 12 accumulators
constexpr int kBlockRows = 48;          // the rows whose outer products are summed in registers

template <class T>
CUSVM_INLINE inline Vector load_widened(const T* source) {
  return cpu::make_vector<double>([&](int i) CUSVM_INLINE { return source[i]; });
}

template <class T>
CUSVM_INLINE inline void prefetch_values(const T* values, int count) {
  const int byte_count = minimum(count, kMaxPrefetchBytes / int(sizeof(T))) * sizeof(T);
  for (int offset = 0; offset < byte_count; offset += kCacheLineBytes) {
    __builtin_prefetch(reinterpret_cast<const char*>(values) + offset);
  }
}

template <class T>
struct DenseRow {
  const T* values;
  int size;

  DenseRow(const RowsView& rows, int index)
      : values(static_cast<const T*>(rows.values) + int64_t(index) * rows.width),
        size(rows.width) {}

  CUSVM_INLINE void prefetch() const { prefetch_values(values, size); }

  CUSVM_INLINE double dot(const double* v) const {
    Vector sums[4] = {};
    int j = 0;
    for (; j + 4 * kLanes <= size; j += 4 * kLanes) {
      CUSVM_UNROLL
      for (int s = 0; s < 4; ++s) {
        sums[s] += load_widened(values + j + s * kLanes) * load(v + j + s * kLanes);
      }
    }
    for (; j < size; j += kLanes) sums[0] += load_widened(values + j) * load(v + j);
    return cpu::reduce_vector<double>((sums[0] + sums[1]) + (sums[2] + sums[3]),
                                      [](Vector a, Vector b) { return a + b; })[0];
  }

  template <bool IsSquared = false>
  CUSVM_INLINE void add_to(double* out, double coef) const {
    for (int j = 0; j < size; j += kLanes) {
      const Vector x = load_widened(values + j);
      store(out + j, load(out + j) + coef * (IsSquared ? x * x : x));
    }
  }
};

template <class T>
struct SparseRow {
  const T* values;
  const int* columns;
  int size;

  SparseRow(const RowsView& rows, int index)
      : values(static_cast<const T*>(rows.values) + rows.row_start[index]),
        columns(rows.columns + rows.row_start[index]),
        size(int(rows.row_start[index + 1] - rows.row_start[index])) {}

  CUSVM_INLINE void prefetch() const {
    prefetch_values(values, size);
    prefetch_values(columns, size);
  }

  CUSVM_INLINE double dot(const double* v) const {
    double sums[4] = {};
    int e = 0;
    for (; e + 4 <= size; e += 4) {
      CUSVM_UNROLL
      for (int s = 0; s < 4; ++s) sums[s] += values[e + s] * v[columns[e + s]];
    }
    for (; e < size; ++e) sums[0] += values[e] * v[columns[e]];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  template <bool IsSquared = false>
  CUSVM_INLINE void add_to(double* out, double coef, int first_entry = 0) const {
    _Pragma("GCC unroll 4") for (int e = first_entry; e < size; ++e) {
      const double x = values[e];
      out[columns[e]] += coef * (IsSquared ? x * x : x);
    }
  }
};

// Calls function(k, row) for each listed row.
template <class Function>
CUSVM_INLINE inline void for_each_row(const RowsView& view, const int* indices, int count,
                                      Function function) {
  const RowsView rows = view;
  const auto run_loop = [&]<class Row>() CUSVM_INLINE {
    for (int k = 0; k < count; ++k) {
      if (k + kPrefetchDistance < count) Row(rows, indices[k + kPrefetchDistance]).prefetch();
      function(k, Row(rows, indices[k]));
    }
  };
  if (rows.row_start) {
    rows.is_float64 ? run_loop.template operator()<SparseRow<double>>()
                    : run_loop.template operator()<SparseRow<float>>();
  } else {
    rows.is_float64 ? run_loop.template operator()<DenseRow<double>>()
                    : run_loop.template operator()<DenseRow<float>>();
  }
}

void multiply(const RowsView& rows, const int* indices, int count, const double* v, double* out) {
  for_each_row(rows, indices, count, [&](int k, auto x) CUSVM_INLINE { out[k] = x.dot(v); });
}

template <bool IsSquared>
void add_rows(const RowsView& rows, const int* indices, int count, const double* coef,
              double* out) {
  for_each_row(rows, indices, count,
               [&](int k, auto x) CUSVM_INLINE { x.template add_to<IsSquared>(out, coef[k]); });
}

void add_projections(const RowsView& rows, const int* indices, int count, const double* coef,
                     const double* v, double* out) {
  for_each_row(rows, indices, count,
               [&](int k, auto x) CUSVM_INLINE { x.add_to(out, coef[k] * x.dot(v)); });
}

// tile[r][j] += sum over k of factors[k][r] x[k][column + j], for VectorCount vectors of j.
template <int VectorCount, class T>
void add_tile(const T* const* x, const double (*factors)[kStripRows], int count, int column,
              double* tile, int stride) {
  Vector sums[kStripRows][VectorCount] = {};
  for (int k = 0; k < count; ++k) {
    Vector values[VectorCount];
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v) values[v] = load_widened(x[k] + column + v * kLanes);
    CUSVM_UNROLL
    for (int r = 0; r < kStripRows; ++r) {
      CUSVM_UNROLL
      for (int v = 0; v < VectorCount; ++v) sums[r][v] += broadcast(factors[k][r]) * values[v];
    }
  }
  CUSVM_UNROLL
  for (int r = 0; r < kStripRows; ++r, tile += stride) {
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v) {
      store(tile + v * kLanes, load(tile + v * kLanes) + sums[r][v]);
    }
  }
}

template <class T>
void add_dense_outer_products(const RowsView& rows, const int* indices, int count,
                              const double* coef, int begin, int end, double* matrix) {
  const int width = rows.width;
  for (int first = 0; first < count; first += kBlockRows) {
    const int block_size = minimum(kBlockRows, count - first);
    const T* x[kBlockRows];
    for (int k = 0; k < block_size; ++k) x[k] = DenseRow<T>(rows, indices[first + k]).values;
    for (int i = begin; i < end; i += kStripRows) {
      double factors[kBlockRows][kStripRows];
      for (int k = 0; k < block_size; ++k) {
        for (int r = 0; r < kStripRows; ++r) factors[k][r] = coef[first + k] * x[k][i + r];
      }
      for (int j = i / kLanes * kLanes; j < width; j += kStripVectors * kLanes) {
        cpu::dispatch_constant<kStripVectors>((width - j) / kLanes, [&]<int VectorCount>() {
          add_tile<VectorCount>(x, factors, block_size, j, matrix + int64_t(i) * width + j, width);
        });
      }
    }
  }
}

void add_outer_products(const RowsView& rows, const int* indices, int count, const double* coef,
                        int begin, int end, double* matrix) {
  if (!rows.row_start) {
    const auto add =
        rows.is_float64 ? add_dense_outer_products<double> : add_dense_outer_products<float>;
    return add(rows, indices, count, coef, begin, end, matrix);
  }
  for_each_row(rows, indices, count, [&](int k, auto x) CUSVM_INLINE {
    if constexpr (requires { x.columns; }) {
      for (int e = 0; e < x.size && x.columns[e] < end; ++e) {
        if (x.columns[e] < begin) continue;
        x.add_to(matrix + int64_t(x.columns[e]) * rows.width, coef[k] * x.values[e], e);
      }
    }
  });
}

Derivatives evaluate_loss(const LossView& loss, const double* scores, const double* changes,
                          int count, double length) {
  double value = 0, gradient = 0, curvature = 0;
  const double *lowers = loss.lower, *uppers = loss.upper, *costs = loss.cost;
#pragma omp simd reduction(+ : value, gradient, curvature)
  for (int i = 0; i < count; ++i) {
    const double score = scores[i] + length * changes[i];
    const double residual = score - minimum(maximum(score, lowers[i]), uppers[i]);
    const double weighted_change = costs[i] * changes[i];
    value += costs[i] * residual * residual;
    gradient += weighted_change * residual;
    curvature += residual != 0 ? weighted_change * changes[i] : 0;
  }
  return {value, 2 * gradient, 2 * curvature};
}

EpochResult run_dual_epoch(const RowsView& rows, int* indices, int count, double max_slack,
                           DualVariable* variables, double* w) {
  EpochResult result{};
  for_each_row(rows, indices, count, [&](int k, auto x) CUSVM_INLINE {
    __builtin_prefetch(variables + indices[minimum(k + kPrefetchDistance, count - 1)]);
    DualVariable& variable = variables[indices[k]];
    const double beta = variable.beta, bound = variable.bound;
    const double score = x.dot(w) + variable.diagonal * beta;
    // The dual's gradient where beta is positive, and where it is negative.
    const double positive = score - variable.lower, negative = score - variable.upper;
    const double violation =
        maximum(beta >= bound ? -kInfinity : -(beta >= 0 ? positive : negative),
                beta <= -bound ? -kInfinity : (beta > 0 ? positive : negative));
    if (violation < -max_slack) return;
    indices[result.kept_count++] = indices[k];
    if (violation <= 0) return;
    result.max_violation = maximum(result.max_violation, violation);
    result.violation_sum += violation;
    const double up = beta - positive * variable.inverse_curvature;
    const double low = beta - negative * variable.inverse_curvature;
    variable.beta = up > 0 ? minimum(up, bound) : low < 0 ? maximum(low, -bound) : 0;
    x.add_to(w, variable.beta - beta);
  });
  return result;
}

}  // namespace

extern constinit const Loops CUSVM_ISA{multiply,        add_rows<false>,    add_rows<true>,
                                       add_projections, add_outer_products, evaluate_loss,
                                       run_dual_epoch};

}  // namespace cusvm::linear
