// The engine solves a batch of problems over one data matrix, each of the form
//
//   minimise    beta' K beta / 2 + linear' beta + epsilon |beta|_1
//   subject to  lower <= beta <= upper,  sum(beta) = sum(initial beta).
//
// beta is LIBSVM's y alpha. Classification has epsilon = -1 and allows one sign for each row.
// Regression allows both signs, so it needs one variable per row instead of two.
#pragma once

#include <vector>

#include "core/gpu_switch.hpp"
#include "core/input.hpp"
#include "core/kernel.hpp"
#include "core/stopping.hpp"

namespace cusvm {

enum class BoundType : int {
  Positive,  // 0 <= beta <= bound
  Negative,  // -bound <= beta <= 0
  Either,    // -bound <= beta <= bound
};

// Consecutive rows of the batch. A problem is a list of spans, so thousands of problems need little
// memory.
struct RowSpan {
  int begin, end;
  BoundType bound_type;
  double scale = 1;  // multiplies the bounds of the rows
};

struct DualCoef {
  int row;
  double beta;
};

struct Problem {
  std::vector<RowSpan> spans;
  std::vector<DualCoef> initial_coefs;  // the non-zeros of a feasible starting point
  // Null, or a flag for each row of the batch. A flagged row keeps beta = 0 and is only scored.
  const bool* held_out = nullptr;
  double tolerance = 0;
  size_t linear_offset = 0;  // where the problem's linear term starts in Batch::linear

  int size() const;
  bool is_held_out(int row) const { return held_out && held_out[row]; }
  // Returns `initial_coefs` summed by row, without zeros. In nu regression the two coefficients of
  // a row often cancel.
  std::vector<DualCoef> get_net_initial_coefs() const;
};

struct KernelCallback;

struct Batch {
  Input input;
  Kernel kernel;
  Indices rows;                    // row i of the batch is row rows[i] of the input
  std::span<const double> linear;  // [row], or [problem][row] if the problems' terms differ
  std::span<const double> bound;   // [row]
  // The boundaries of the row ranges (classes) that problems usually include whole or not at all.
  Indices class_start;
  double epsilon = 0;
  // True for the nu formulations, where the positive and the negative variables each have their own
  // equality constraint. The positive spans must come first.
  bool has_two_constraints = false;
  std::vector<Problem> problems;
  // The regularisation path. Each problem is solved once for each of these ascending factors on its
  // bounds, warm-started from the previous solution.
  std::vector<double> path{1};
  // The rows, in ascending order, at which solutions report K beta for verification by the caller.
  Indices probe_rows = {};
  bool is_search = false;  // true if many problems will need each kernel value
  // If set, the CPU solver gets the values of a precomputed kernel from this callback.
  const KernelCallback* kernel_callback = nullptr;
};

struct Fallback;

struct Settings {
  int64_t max_steps = -1;  // per problem; -1 selects the default of get_step_limit()
  bool shrinking = true;
  size_t cache_bytes = 0;
  int working_set_size = 0;            // 0 lets the device choose
  GpuSwitch* gpu_switch = nullptr;     // if set, the CPU solver records its work in it
  const Fallback* fallback = nullptr;  // if set, it is called when SMO converges slowly
};

struct Probe {
  int index;       // into Batch::probe_rows
  double product;  // K beta at that row
};

struct Solution {
  std::vector<DualCoef> dual_coefs;  // only the non-zeros
  // The Lagrange multiplier of each equality constraint, which equals the gradient at its free
  // variables. This is LIBSVM's rho.
  double rho[2] = {};
  std::vector<double> scores;  // K beta at the held-out rows
  std::vector<Probe> probes;
  double squared_norm = 0;    // beta' K beta
  double mean_score = 0;      // the mean of K beta, including the held-out rows
  double rounding_error = 0;  // the estimated rounding error of K beta
  double float64_error = 0;   // the same, if K beta is computed in float64
  double gap = 0;
  int64_t step_count = 0;
  int64_t serial_step_count = 0;
  Status status = Status::Running;
};

// A problem expanded to arrays with one entry per variable. f = K beta + linear is the smooth part
// of the gradient.
struct Variables {
  std::vector<int> row;
  std::vector<double> lower, upper, beta, f;
  std::span<const double> linear;  // [row]
  // The index of the second constraint's first variable, or size() if there is one constraint.
  int second_constraint_start = 0;

  Variables() = default;
  // Sets f to the linear term. The device adds K beta.
  Variables(const Batch& batch, const Problem& problem, int path_index = 0);

  // Converts the solution of the previous path point to the starting point of `path_index`. Returns
  // the factor by which beta was scaled.
  double advance_to(const Batch& batch, const Problem& problem, int path_index);

  int size() const { return int(row.size()); }
  int begin(int constraint) const { return constraint == 0 ? 0 : second_constraint_start; }
  int end(int constraint) const { return constraint == 0 ? second_constraint_start : size(); }

  // Returns the gradient bounds over the variables of one equality constraint. `errors` [variable]
  // is empty, or has the amounts by which the bounds are widened.
  GradientBounds compute_bounds(int constraint, double epsilon,
                                std::span<const double> errors = {}) const;

  // Returns the larger gap of the two constraints, or 0 if no pair violates.
  double compute_gap(double epsilon, std::span<const double> errors = {}) const;

  // Recomputes f from the weight vector of a linear kernel, with compensated sums. The input must
  // be on the host. Returns the estimated rounding error of each f [variable].
  std::vector<double> recompute_linear_gradient(const Batch& batch);

  // Returns the duality gap as a fraction of the dual objective. It requires sum(beta) = 0.
  double compute_duality_gap(const Batch& batch, double rho) const;

  // Returns the non-zeros of `values` [variable], each with its row.
  std::vector<DualCoef> get_nonzero_coefs(std::span<const double> values) const;

  Solution build_solution(const Batch& batch, const Problem& problem,
                          const SolverState& state) const;
};

}  // namespace cusvm
