#include "linear/problem.hpp"

namespace cusvm::linear {
namespace {

// A tiny problem is solved far beyond tol if that is quick, because it then costs less than the
// validation of its input. Its result depends on neither the order nor the repetition of its rows.
constexpr double kMaxTinyPassCycles = 1500;
constexpr double kTinyToleranceFactor = 1e-7;
constexpr int kMaxTinyIterations = 300;

Solution run_method(Problem& problem) {
  const Settings& settings = problem.settings;
  if (settings.has_l1_penalty) return solve_l1(problem);
  if (settings.is_squared) return solve_newton(problem);
  return solve_dual(problem, settings.max_iterations, settings.max_dual_passes, 0);
}

}  // namespace

Solution solve(Problem& problem) {
  if (problem.rows.count() * problem.rows.product_cycles() <= kMaxTinyPassCycles) {
    Problem strict = problem;
    strict.primal_tolerance *= kTinyToleranceFactor;
    strict.settings.tolerance *= kTinyToleranceFactor;
    strict.settings.max_iterations = std::min(strict.settings.max_iterations, kMaxTinyIterations);
    strict.progress_weight = 0;
    if (Solution solution = run_method(strict); solution.is_converged) return solution;
  }
  return run_method(problem);
}

}  // namespace cusvm::linear
