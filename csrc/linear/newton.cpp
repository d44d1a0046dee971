#include <optional>
#include <utility>

#include "linear/squared_loss.hpp"

namespace cusvm::linear {
namespace {

// Coordinate descent first finds the active rows, unless a Newton step costs at most this many
// passes over all rows. It continues while it converges quickly.
constexpr double kMaxPassesOfCheapStep = 10;
constexpr double kBaseDualPasses = 4;
constexpr double kDualPassesPerHalving = 2;
constexpr double kDualRuleBudgetFactor = 4;  // that rule asks more of Newton's method

constexpr double kResidualFraction = 0.1;  // conjugate gradients reduce the residual by this factor
constexpr double kDiagonalWeight = 0.01;   // in the preconditioner (Hsia, Chiang and Lin, 2018)
constexpr int kMaxConjugateGradientSteps = 1000;
constexpr double kVectorCyclesPerColumn = 6;  // of one such step
constexpr int kPanelRows = 24;                // of the Cholesky factorisation
constexpr double kCholeskyCycles = 0.22;      // of one multiply-add
constexpr double kMinRelativePivot = 1e-14;   // a smaller pivot is rounding error
constexpr int kMaxLineSearchSteps = 40;
constexpr double kLineSearchTolerance = 0.01;  // of the derivative, relative to its initial value
// If rounding stops the progress, this relative gradient counts as converged whatever tol is.
constexpr double kMaxStalledGradient = 1e-9;

double estimate_cholesky_cycles(double width) {
  return width * width * (kCholeskyCycles * width / 6 + kPanelRows / 4);
}

// Returns -(I + hessian)⁻¹ gradient, by a blocked factorisation U'U.
Vector solve_by_cholesky(const Rows& rows, Vector matrix, const Vector& gradient) {
  const int width = rows.width();
  const auto get_row = [&](int i) { return matrix.data() + size_t(i) * width; };
  const auto subtract_scaled = [&](double* out, double factor, const double* x, int begin) {
    for (int j = begin; j < width; ++j) out[j] -= factor * x[j];
  };
  Vector min_pivots(width), step(width);
  for (int i = 0; i < width; ++i) {
    min_pivots[i] = std::max(1.0, kMinRelativePivot * std::abs(get_row(i)[i] += 1));
  }
  const RowsView factor{matrix.data(), true, width, nullptr, nullptr};
  const Vector signs(kPanelRows, -1);
  std::vector<int> panel;
  for (int i = 0; i < width; ++i) {
    double* row = get_row(i);
    for (int p : panel) subtract_scaled(row, get_row(p)[i], get_row(p), i);
    row[i] = std::max(std::abs(row[i]), min_pivots[i]);
    const double scale = 1 / std::sqrt(row[i]);
    for (int j = i; j < width; ++j) row[j] *= scale;
    panel.push_back(i);
    if (const double rest = width - i - 1; panel.size() == kPanelRows && rest > 0) {
      add_outer_products(rows, factor, panel, signs.data(), kCholeskyCycles * rest * rest / 2,
                         i + 1, matrix.data());
      panel.clear();
    }
  }
  add_scaled(step, -1, gradient);
  for (int i = 0; i < width; ++i) {
    step[i] /= get_row(i)[i];
    subtract_scaled(step.data(), step[i], get_row(i), i + 1);
  }
  for (int i = width - 1; i >= 0; --i) {
    const double* row = get_row(i);
    step[i] -= std::transform_reduce(row + i + 1, row + width, step.data() + i + 1, 0.0);
    step[i] /= row[i];
  }
  return step;
}

// Finds Newton steps by conjugate gradients until they have cost as much as a direct solve, whose
// cost does not depend on the scale of the columns.
class StepSolver {
 public:
  StepSolver(const Rows& rows, SquaredLoss& loss) : rows_(rows), loss_(loss) {}

  double estimate_direct_cycles() const {
    return loss_.estimate_hessian_cycles() + estimate_cholesky_cycles(rows_.width());
  }

  Vector solve(const Vector& gradient, double max_residual) {
    const double direct_cycles = estimate_direct_cycles();
    if (spent_cycles_ + kMaxPassesOfCheapStep * estimate_product_cycles() < direct_cycles) {
      if (auto step = solve_iteratively(gradient, max_residual, direct_cycles)) return *step;
    }
    return solve_by_cholesky(rows_, loss_.update_hessian(), gradient);
  }

 private:
  double estimate_product_cycles() const {
    return 2 * rows_.product_cycles() * loss_.active_rows().size() +
           kVectorCyclesPerColumn * rows_.width();
  }

  std::optional<Vector> solve_iteratively(const Vector& gradient, double max_residual,
                                          double max_cycles) {
    const int width = rows_.width();
    const auto sum_active_rows = [&](const Rows::Accumulator& add) {
      return rows_.sum_rows(loss_.active_rows(), loss_.curvatures(), add);
    };
    Vector scales = sum_active_rows(rows_.loops.add_squares);
    for (double& scale : scales) scale = 1 / (1 + kDiagonalWeight * scale);
    Vector step(width), residual = gradient, preconditioned(width), direction(width);
    double previous_norm = INFINITY;
    for (int k = 0; k < kMaxConjugateGradientSteps; ++k) {
      if (dot(residual, residual) <= max_residual * max_residual) break;
      if ((spent_cycles_ += estimate_product_cycles()) > max_cycles) return std::nullopt;
      rows_.pool.throw_if_cancelled();
      for (int j = 0; j < width; ++j) preconditioned[j] = scales[j] * residual[j];
      const double norm = dot(residual, preconditioned), momentum = norm / previous_norm;
      for (int j = 0; j < width; ++j) direction[j] = momentum * direction[j] - preconditioned[j];
      previous_norm = norm;
      Vector product = sum_active_rows([&](const RowsView& view, const int* indices, int count,
                                           const double* coef, double* out) {
        rows_.loops.add_projections(view, indices, count, coef, direction.data(), out);
      });
      add_scaled(product, 1, direction);
      const double length = norm / dot(direction, product);
      add_scaled(step, length, direction);
      add_scaled(residual, length, product);
    }
    return step;
  }

  const Rows& rows_;
  SquaredLoss& loss_;
  double spent_cycles_ = 0;
};

// Moves `w` and `loss` to the minimum along `step`, by Newton's method within a bracket.
void search_line(SquaredLoss& loss, Vector& w, const Vector& step) {
  const double slope = dot(w, step), curvature = dot(step, step);
  const double initial_derivative = slope + dot(loss.gradient(), step);
  if (!(initial_derivative < 0)) return;
  loss.set_direction(step);
  double length = 1, low = 0, high = INFINITY;
  for (int k = 0; k < kMaxLineSearchSteps; ++k) {
    const Derivatives at_length = loss.evaluate_at(length);
    const double derivative = slope + length * curvature + at_length.gradient;
    if (std::abs(derivative) <= -kLineSearchTolerance * initial_derivative) break;
    (derivative < 0 ? low : high) = length;
    length -= derivative / (curvature + at_length.curvature);
    if (!(low < length && length < high)) length = std::min((low + high) / 2, 2 * low + 1);
  }
  add_scaled(w, length, step);
  loss.move_by(length);
}

}  // namespace

Solution solve_newton(Problem& problem) {
  const Rows& rows = problem.rows;
  const Settings& settings = problem.settings;
  Solution solution{Vector(rows.width())};
  const double pass_cycles = 2 * rows.product_cycles() * rows.count();
  const double step_cycles =
      rows.outer_product_cycles() * rows.count() + estimate_cholesky_cycles(rows.width());
  if (step_cycles > kMaxPassesOfCheapStep * pass_cycles) {
    const double factor = settings.uses_dual_rule ? kDualRuleBudgetFactor : 1;
    solution = solve_dual(problem, settings.max_iterations / 2, factor * kBaseDualPasses,
                          factor * kDualPassesPerHalving);
    if (solution.is_converged && settings.uses_dual_rule) return solution;
  }
  SquaredLoss loss(problem);
  StepSolver step_solver(rows, loss);
  const double initial_norm = std::sqrt(dot(loss.gradient(), loss.gradient()));
  double max_norm = problem.primal_tolerance * initial_norm;
  if (settings.uses_dual_rule) {  // a dual variable's violation is at most |x| |gradient|
    const double max_row_norm = std::sqrt(std::ranges::max(rows.squared_norms()));
    max_norm = std::min(max_norm, settings.tolerance / (2 * max_row_norm));
  }
  Vector& w = solution.w;
  search_line(loss, w, std::exchange(w, Vector(rows.width())));

  for (double previous_objective = INFINITY, previous_norm = INFINITY;;) {
    Vector gradient = loss.gradient();
    add_scaled(gradient, 1, w);
    const double norm = std::sqrt(dot(gradient, gradient));
    const double objective = dot(w, w) / 2 + loss.value();
    if (!std::isfinite(norm + objective)) throw OverflowError();
    // LIBLINEAR's rule ignores small columns beside large ones. So the duality gap, which is
    // |gradient|² / 2, must also be within tol of the objective.
    const double target_norm = std::min(max_norm, std::sqrt(2 * settings.tolerance * objective));
    const bool is_stalled = objective >= previous_objective && norm > previous_norm / 2;
    const double max_stalled_norm =
        std::max(problem.primal_tolerance, kMaxStalledGradient) * initial_norm;
    solution.is_converged = norm <= (is_stalled ? max_stalled_norm : target_norm);
    if (solution.is_converged || is_stalled) break;
    if (solution.iteration_count == settings.max_iterations) break;
    ++solution.iteration_count;
    problem.report_progress(initial_norm, norm, target_norm);
    previous_objective = objective;
    previous_norm = norm;
    search_line(loss, w,
                step_solver.solve(gradient, std::max(kResidualFraction * norm, target_norm / 2)));
  }
  return solution;
}

}  // namespace cusvm::linear
