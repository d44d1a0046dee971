#include "linear/problem.hpp"

namespace cusvm::linear {
namespace {

// A variable is shrunk if its slack exceeds this fraction of the last epoch's largest violation.
constexpr double kShrinkFraction = 0.2;
// All variables are visited again after this fall in the error, or after this much work.
constexpr double kUnshrinkErrorRatio = 0.03;
constexpr double kMaxPassesWhileShrunk = 5;
// With the plain loss, degenerate rows can keep their violations above tol long after the objective
// has converged. So from twice this many passes on, the duality gap is checked at this interval.
constexpr double kGapCheckPasses = 25;
constexpr double kMaxGapFactor = 10;  // of tol, where LIBLINEAR's rule holds
// Over-relaxation of the term that couples the variables saves up to a third of the passes.
constexpr double kRelaxation = 1.35;

std::vector<DualVariable> make_variables(const Problem& problem) {
  std::vector<DualVariable> variables(problem.rows.count());
  for (size_t i = 0; i < variables.size(); ++i) {
    const bool is_squared = problem.settings.is_squared;
    const double diagonal = is_squared ? 0.5 / problem.cost[i] : 0;
    variables[i] = {
        .beta = 0,
        .lower = problem.lower[i],
        .upper = problem.upper[i],
        .bound = is_squared ? INFINITY : problem.cost[i],
        .diagonal = diagonal,
        .inverse_curvature = 1 / (problem.rows.squared_norms()[i] / kRelaxation + diagonal)};
  }
  return variables;
}

// Returns the plain loss's duality gap, relative to the primal objective.
double compute_relative_gap(const Rows& rows, std::span<const DualVariable> variables,
                            const Vector& w) {
  Vector scores(rows.count());
  rows.multiply(w, scores);
  double loss = 0, dual_term = 0;
  for (int i = 0; i < rows.count(); ++i) {
    const DualVariable& v = variables[i];
    loss += v.bound * std::max({v.lower - scores[i], scores[i] - v.upper, 0.0});
    if (v.beta != 0) dual_term += v.beta * (scores[i] - (v.beta > 0 ? v.lower : v.upper));
  }
  return (loss + dual_term) / (dot(w, w) / 2 + loss);
}

}  // namespace

Solution solve_dual(Problem& problem, int max_passes, double base_passes,
                    double passes_per_halving) {
  const Rows& rows = problem.rows;
  const Settings& settings = problem.settings;
  std::vector<DualVariable> variables = make_variables(problem);
  std::vector<int> indices = rows.all_indices();
  Solution solution{Vector(rows.width())};
  uint64_t random_state = 0;
  double initial_error = 0, target_error = 0, full_error = 0, max_slack = INFINITY;
  double passes = 0, passes_at_full_epoch = 0, passes_at_gap_check = kGapCheckPasses;
  while (passes < max_passes) {
    const bool is_first = passes == 0;
    const bool is_full = int(indices.size()) == rows.count();
    passes += double(indices.size()) / rows.count();
    shuffle_indices(indices, random_state);
    const EpochResult epoch =
        rows.loops.run_dual_epoch(rows.view(), indices.data(), int(indices.size()), max_slack,
                                  variables.data(), solution.w.data());
    indices.resize(epoch.kept_count);
    max_slack = kShrinkFraction * epoch.max_violation;

    // LIBLINEAR's rules: the range of a classifier's projected gradient is at most tol, and a
    // regressor's violations have fallen by the factor tol.
    const double error = settings.is_classifier ? 2 * epoch.max_violation : epoch.violation_sum;
    if (is_first) {
      initial_error = error;
      target_error = settings.tolerance * (settings.is_classifier ? 1 : error);
    }
    if (is_full) {
      full_error = error;
      passes_at_full_epoch = passes;
    }
    if (is_full && error <= target_error) {
      solution.is_converged = true;
      if (settings.is_squared || error == 0) break;
      // At a large C, the plain loss magnifies the violations that the rule allows.
      if (compute_relative_gap(rows, variables, solution.w) <= kMaxGapFactor * settings.tolerance)
        break;
      target_error = kUnshrinkErrorRatio * error;
    }
    if (!settings.is_squared && passes >= passes_at_gap_check + kGapCheckPasses) {
      passes_at_gap_check = passes;
      if (compute_relative_gap(rows, variables, solution.w) <= settings.tolerance) {
        solution.is_converged = true;
        break;
      }
    }
    problem.report_progress(initial_error, full_error, target_error);
    const double halving_count = std::log2(initial_error / std::max(error, target_error));
    if (!(passes < base_passes + passes_per_halving * halving_count)) break;
    if (error <= std::max(target_error, kUnshrinkErrorRatio * full_error) ||
        passes > passes_at_full_epoch + kMaxPassesWhileShrunk) {
      indices = rows.all_indices();
    }
  }
  solution.iteration_count = int(std::min<double>(std::ceil(passes), max_passes));
  return solution;
}

}  // namespace cusvm::linear
