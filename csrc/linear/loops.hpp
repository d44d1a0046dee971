// The hot loops of the linear solvers, compiled once for each instruction set. Arithmetic is in
// float64, whichever type stores the rows.
#pragma once

#include <cstdint>

namespace cusvm::linear {

// Dense rows and weight vectors are padded with zeros to a multiple of this.
inline constexpr int kWidthPadding = 8;
// add_outer_products() updates this many matrix rows at a time.
inline constexpr int kStripRows = 4;

struct RowsView {
  const void* values;
  bool is_float64;
  int width;                 // padded
  const int64_t* row_start;  // CSR offsets [row_count + 1]; null if the rows are dense
  const int* columns;
};

// Row i costs cost[i] times the distance of its score from [lower[i], upper[i]], or times the
// square of that distance.
struct LossView {
  const double *lower, *upper, *cost;
};

// A function's value and its first two derivatives.
struct Derivatives {
  double value, gradient, curvature;
};

// One row's variable in the dual problem, in which w is the sum of beta x over all rows.
struct DualVariable {
  double beta;
  double lower, upper;       // as in LossView
  double bound;              // of |beta|
  double diagonal;           // the loss's term of the curvature
  double inverse_curvature;  // a step's length for a unit gradient
};

struct EpochResult {
  int kept_count;
  double max_violation, violation_sum;  // of the optimality conditions
};

// Below, x[k] is the row indices[k], for k < count.
struct Loops {
  // out[k] = x[k]·v
  void (*multiply)(const RowsView&, const int* indices, int count, const double* v, double* out);
  // out += sum of coef[k] x[k]
  void (*add_rows)(const RowsView&, const int* indices, int count, const double* coef, double* out);
  // out += sum of coef[k] x[k]², by element
  void (*add_squares)(const RowsView&, const int* indices, int count, const double* coef,
                      double* out);
  // out += sum of coef[k] (x[k]·v) x[k]
  void (*add_projections)(const RowsView&, const int* indices, int count, const double* coef,
                          const double* v, double* out);
  // matrix += sum of coef[k] x[k] x[k]', in rows [begin, end) of the upper triangle. The bounds are
  // multiples of kStripRows. Elements below the diagonal become undefined.
  void (*add_outer_products)(const RowsView&, const int* indices, int count, const double* coef,
                             int begin, int end, double* matrix);
  // Returns the squared loss of scores + length * changes, as a function of `length`.
  Derivatives (*evaluate_loss)(const LossView&, const double* scores, const double* changes,
                               int count, double length);
  // Takes a step on each listed variable in turn, and updates `w`. A variable that stays at
  // a bound with a slack above `max_slack` is removed from `indices`.
  EpochResult (*run_dual_epoch)(const RowsView&, int* indices, int count, double max_slack,
                                DualVariable* variables, double* w);
};

extern const Loops baseline, avx2, avx512, avx512vnni;

}  // namespace cusvm::linear
