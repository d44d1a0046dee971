#include "linear/squared_loss.hpp"

namespace cusvm::linear {
namespace {

constexpr double kInnerErrorFraction = 0.1;  // a step reduces its model's violations by this factor
// A step's sweeps are wasted if the line search shortens it, so their limit follows its outcome.
constexpr int kMinSweepLimit = 4;
constexpr int kInitialSweepLimit = 32;
constexpr int kMaxColumnSweepLimit = 128;
constexpr int kMaxHessianSweepLimit = 8192;
constexpr double kNegligibleCycles = 2e6;  // of one step
constexpr double kColumnCycles = 3;        // of one value in a sweep
constexpr int kMinSweepCount = 10;         // the cost of a step, with the transposition
constexpr double kMinCurvature = 1e-12;
constexpr double kArmijoFraction = 0.01;
constexpr int kMaxBacktrackCount = 40;

// Returns the smallest magnitude in the subdifferential of |w| + gradient w.
double compute_violation(double w, double gradient) {
  return w == 0 ? std::max(std::abs(gradient) - 1, 0.0) : std::abs(gradient + std::copysign(1, w));
}

// The loss's Hessian H applied to a step, from the stored matrix.
class HessianModel {
 public:
  HessianModel(SquaredLoss& loss, int width)
      : width_(width), matrix_(loss.update_hessian()), product_(width) {
    for (size_t i = 0; i < width_; ++i) {
      for (size_t j = 0; j < i; ++j) matrix_[i * width_ + j] = matrix_[j * width_ + i];
    }
  }

  double get_diagonal(int j) const { return matrix_[j * width_ + j]; }
  // Returns (H step)[j].
  double compute_product(int j) const { return product_[j]; }
  // step[j] += change
  void add_to_step(int j, double change) {
    const double* column = matrix_.data() + j * width_;
    for (size_t i = 0; i < width_; ++i) product_[i] += change * column[i];
  }

 private:
  size_t width_;
  Vector matrix_, product_;
};

// The same operations, from the selected columns of the active rows.
class ColumnModel {
 public:
  ColumnModel(const SquaredLoss& loss, const Rows& rows, Indices columns)
      : start_(rows.width() + 2), diagonal_(rows.width()), scores_(loss.active_rows().size()) {
    std::vector<uint8_t> is_selected(rows.width());
    for (int j : columns) is_selected[j] = 1;
    const auto for_each_entry = [&](auto callback) {
      for (size_t k = 0; k < scores_.size(); ++k) {
        const double scale = std::sqrt(loss.curvatures()[k]);
        rows.for_each_value(loss.active_rows()[k], [&](int j, double x) {
          if (is_selected[j] && x != 0) callback(int(k), j, scale * x);
        });
      }
    };
    for_each_entry([&](int, int j, double) { ++start_[j + 2]; });
    std::partial_sum(start_.begin(), start_.end(), start_.begin());
    indices_.resize(start_.back());
    values_.resize(start_.back());
    for_each_entry([&](int k, int j, double x) {
      indices_[start_[j + 1]] = k;
      values_[start_[j + 1]++] = x;
      diagonal_[j] += x * x;
    });
  }

  double get_diagonal(int j) const { return diagonal_[j]; }
  double compute_product(int j) const {
    return std::transform_reduce(values_.data() + start_[j], values_.data() + start_[j + 1],
                                 indices_.data() + start_[j], 0.0, std::plus{},
                                 [&](double x, int k) { return x * scores_[k]; });
  }
  void add_to_step(int j, double change) {
    for (int64_t e = start_[j]; e < start_[j + 1]; ++e) scores_[indices_[e]] += change * values_[e];
  }

 private:
  std::vector<int64_t> start_;
  Buffer<int> indices_;
  Buffer<double> values_;
  Vector diagonal_, scores_;
};

// Minimises the penalty plus the loss's quadratic model over `columns`, by coordinate descent from
// `w`. Returns the number of sweeps.
template <class Model>
int minimize_model(Model model, const Vector& gradient, std::span<int> columns, double max_error,
                   int max_sweep_count, ThreadPool& pool, Vector& w) {
  uint64_t random_state = 0;
  for (int sweep_count = 1;; ++sweep_count) {
    pool.throw_if_cancelled();
    shuffle_indices(columns, random_state);
    double error = 0;
    for (int j : columns) {
      const double derivative = gradient[j] + model.compute_product(j);
      error += compute_violation(w[j], derivative);
      const double curvature = std::max(model.get_diagonal(j), kMinCurvature);
      const double up = w[j] - (derivative + 1) / curvature;
      const double low = w[j] - (derivative - 1) / curvature;
      const double value = up > 0 ? up : std::min(low, 0.0);
      if (value != w[j]) model.add_to_step(j, value - w[j]);
      w[j] = value;
    }
    if (error <= max_error || sweep_count == max_sweep_count) return sweep_count;
  }
}

struct Step {
  double length;
  // Of the objective, as the gradient predicts it for the length 1; 0 if rounding prevents any.
  double decrease;
};

// Moves `w` and `loss` towards `target` by backtracking.
Step search_line(SquaredLoss& loss, Vector& w, Vector target) {
  Vector& step = target;
  add_scaled(step, -1, w);
  const auto compute_penalty_change = [&](double length) {
    return std::transform_reduce(
        w.begin(), w.end(), step.begin(), 0.0, std::plus{},
        [&](double a, double b) { return std::abs(a + length * b) - std::abs(a); });
  };
  const double decrease = -(dot(loss.gradient(), step) + compute_penalty_change(1));
  loss.set_direction(step);
  double length = 1;
  for (int k = 0; k < kMaxBacktrackCount && decrease > 0; ++k, length /= 2) {
    const double change =
        loss.evaluate_at(length).value - loss.value() + compute_penalty_change(length);
    if (change > -kArmijoFraction * length * decrease) continue;
    add_scaled(w, length, step);
    loss.move_by(length);
    return {length, decrease};
  }
  return {0, 0};
}

}  // namespace

Solution solve_l1(Problem& problem) {
  const Rows& rows = problem.rows;
  Solution solution{Vector(rows.width())};
  Vector& w = solution.w;
  SquaredLoss loss(problem);
  double initial_error = 0, decrease = INFINITY, spent_cycles = 0;
  int sweep_limit = kInitialSweepLimit;
  while (true) {
    std::vector<int> columns;
    double error = 0, objective = loss.value();
    for (int j = 0; j < rows.width(); ++j) {
      const double violation = compute_violation(w[j], loss.gradient()[j]);
      if (w[j] != 0 || violation > 0) columns.push_back(j);
      error += violation;
      objective += std::abs(w[j]);
    }
    if (!std::isfinite(error + objective)) throw OverflowError();
    if (solution.iteration_count == 0) initial_error = error;
    // LIBLINEAR's rule ignores small columns beside large ones, so the last step must be small too.
    const double target_error = problem.primal_tolerance * initial_error;
    solution.is_converged = error <= target_error || decrease == 0;
    if (solution.is_converged && decrease <= problem.settings.tolerance * objective) break;
    if (solution.iteration_count == problem.settings.max_iterations) break;
    ++solution.iteration_count;
    problem.report_progress(initial_error, error, target_error);

    // The Hessian is used once the sweeps over the columns have cost as much, if its own are
    // faster.
    const double sweep_cycles = kColumnCycles * rows.product_cycles() * loss.active_rows().size() *
                                columns.size() / rows.width();
    const double max_error = kInnerErrorFraction * error;
    Vector target = w;
    const double hessian_sweep_cycles = double(columns.size()) * rows.width();
    if (hessian_sweep_cycles < sweep_cycles &&
        loss.estimate_hessian_cycles() < spent_cycles + kMinSweepCount * sweep_cycles) {
      const double max_cycles = std::max(kMaxColumnSweepLimit * sweep_cycles, kNegligibleCycles);
      minimize_model(HessianModel(loss, rows.width()), loss.gradient(), columns, max_error,
                     int(std::min<double>(sweep_limit, max_cycles / hessian_sweep_cycles)),
                     rows.pool, target);
    } else {
      spent_cycles +=
          sweep_cycles * minimize_model(ColumnModel(loss, rows, columns), loss.gradient(), columns,
                                        max_error, std::min(sweep_limit, kMaxColumnSweepLimit),
                                        rows.pool, target);
    }
    const Step step = search_line(loss, w, std::move(target));
    // A step of few sweeps may be small although the optimum is distant.
    decrease = sweep_limit < kInitialSweepLimit && step.length > 0 ? INFINITY : step.decrease;
    sweep_limit = std::clamp(step.length == 1 ? 4 * sweep_limit : sweep_limit / 4, kMinSweepLimit,
                             kMaxHessianSweepLimit);
  }
  return solution;
}

}  // namespace cusvm::linear
