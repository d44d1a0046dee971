// Solves a batch in float32 if the error estimate shows that this meets the tolerance, and in
// float64 otherwise. A problem that the fallback has restarted also continues in float64.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/fallback.hpp"
#include "core/rounding.hpp"
#include "core/thread_pool.hpp"

namespace cusvm {

// A problem for a device to solve, and the destination of its solutions, one per path point.
class Task {
 public:
  const Problem* problem;
  double work_fraction;  // this task's fraction of the batch, for progress reports
  int path_index = 0;    // the first unsolved path point

  // `first_solution_index` is the index of solutions[0] among the solutions of the batch.
  Task(Problem& mutable_problem, std::span<Solution> solutions, int64_t first_solution_index,
       const Settings& settings)
      : problem(&mutable_problem),
        work_fraction(std::pow(mutable_problem.size() + 1, 2)),
        initial_coefs_(&mutable_problem.initial_coefs),
        solutions_(solutions),
        first_solution_index_(first_solution_index),
        fallback_(settings.fallback),
        tolerance_(mutable_problem.tolerance),
        max_steps_(get_step_limit(settings.max_steps, mutable_problem.size())),
        work_limit_(get_initial_work_limit()) {}

  // `norms` and `kernel_errors` [row] must stay valid until the device has finished this pass.
  SolverState create_state(std::span<const Norm> norms, std::span<const double> kernel_errors) {
    norms_ = norms;
    kernel_errors_ = kernel_errors;
    SolverState state{tolerance_, max_steps_, work_limit_, solutions_[path_index].step_count,
                      extra_work_units_};
    state.serial_step_count = solutions_[path_index].serial_step_count;
    state.squared_error = compute_squared_error(problem->initial_coefs);
    return state;
  }

  void report_progress(double path_point_fraction, ThreadPool& pool) {
    const double fraction = (path_index + path_point_fraction) / solutions_.size();
    if (fraction > reported_fraction_) {
      pool.add_progress((fraction - std::exchange(reported_fraction_, fraction)) * work_fraction);
    }
  }

  bool is_solved() const { return path_index == int(solutions_.size()); }

  // Records the current path point when the device stops. Returns true if the device must continue
  // from `variables` and `state`, with either this path point or the next.
  template <class T>
  bool finish_path_point(const Batch& batch, Variables& variables, SolverState& state,
                         ThreadPool& pool) {
    const double error_ratio =
        kIsFloat32<T> ? allow_for_duplicates(variables, state) : bound_gap(batch, variables, state);
    Solution& solution = solutions_[path_index] = variables.build_solution(batch, *problem, state);
    solution.float64_error = solution.rounding_error * kRoundoff<double> / kRoundoff<T>;
    solution.rounding_error *= error_ratio;
    extra_work_units_ = state.extra_work_units;
    if (solution.status == Status::Overflow) return false;
    const bool is_converged = solution.status == Status::Converged;
    const bool is_verified = solution.gap < problem->tolerance;
    const bool should_continue =
        is_converged &&
        (is_verified ? tighten_tolerance(batch, variables, solution) : deduct_allowance(state));
    if (should_continue) {
      state.tolerance = tolerance_;
      state.status = Status::Running;
      return true;
    }
    if (is_converged && !is_verified) solution.status = Status::Imprecise;
    if (solution.status == Status::Imprecise &&
        (kIsFloat32<T> || should_recompute_gradient(solution, state))) {
      return restart_at(solution.dual_coefs);
    }
    if (fallback_ && !is_converged && solution.step_count < max_steps_) {
      const FallbackResult result =
          fallback_->run_fallback(first_solution_index_ + path_index, variables, solution, state);
      work_limit_ = state.work_units() + result.check_interval;
      if (!result.beta.empty()) return restart_at(variables.get_nonzero_coefs(result.beta));
      if (result.check_interval > 0) {
        state.work_limit = work_limit_;
        state.status = Status::Running;
        return true;
      }
      solution.status = Status::Imprecise;
      std::ranges::copy(result.rho, solution.rho);
    }
    if (is_verified) solution.status = Status::Converged;
    report_progress(1, pool);
    if (++path_index == int(solutions_.size())) return false;
    const double factor = variables.advance_to(batch, *problem, path_index);
    work_limit_ = get_initial_work_limit();
    tolerance_ = problem->tolerance;
    retry_count_ = 0;
    state = {tolerance_, max_steps_, work_limit_, 0, 0, factor * factor * state.squared_error};
    return true;
  }

  // Returns true if the last pass stored a new starting point, and clears that flag.
  bool consume_restart() { return std::exchange(has_restart_, false); }

 private:
  static constexpr int kMaxRetryCount = 4;

  int64_t get_initial_work_limit() const {
    return fallback_ ? fallback_->get_first_check_interval(problem->size()) : INT64_MAX;
  }

  double compute_squared_error(std::span<const DualCoef> coefs) const {
    double sum = 0;
    for (const auto [row, beta] : coefs) {
      sum += SolverState::compute_error_change(0, beta, kernel_errors_[row]);
    }
    return sum;
  }

  // Increases the rounding allowance of a float32 `state` if many support vectors are duplicates.
  // Returns the factor by which they increase the gradient's error.
  double allow_for_duplicates(const Variables& variables, SolverState& state) const {
    const std::vector<DualCoef> coefs = variables.get_nonzero_coefs(variables.beta);
    std::vector<Norm> norms(coefs.size());
    std::vector<double> errors(coefs.size());
    for (size_t i = 0; i < coefs.size(); ++i) {
      norms[i] = norms_[coefs[i].row];
      errors[i] = coefs[i].beta * kernel_errors_[coefs[i].row];
    }
    const auto sum_squares = [&] {
      return std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0);
    };
    const double independent_sum = sum_squares();
    scale_duplicate_errors(norms, errors);
    if (!(state.squared_error > 0)) return 1;
    const double ratio = std::sqrt(1 + (sum_squares() - independent_sum) / state.squared_error);
    state.rounding_allowance += kGapErrorFactor * (ratio - 1) * std::sqrt(state.squared_error);
    return ratio;
  }

  // Sets the gap and the rounding allowance of a float64 `state`. Its error estimate excludes the
  // gradients of outliers, which would otherwise stop the solver for all rows, so those are scaled
  // by their kernel errors here. Returns the largest such ratio.
  double bound_gap(const Batch& batch, Variables& variables, SolverState& state) const {
    // Measuring is cheap, so it is done unless this multiple of the allowance fits the tolerance.
    constexpr double kMeasurementFactor = 16;
    std::vector<double> errors;
    errors.reserve(variables.size());
    for (int row : variables.row) errors.push_back(kernel_errors_[row]);
    const double inlier_error = find_inlier_maximum(errors);
    const double gradient_error = std::sqrt(std::max(state.squared_error, 0.0));
    double max_ratio = 1;
    for (double& error : errors) {
      const double ratio = error > inlier_error ? error / inlier_error : 1;
      max_ratio = std::max(max_ratio, ratio);
      error = ratio * gradient_error;
    }
    if (batch.kernel.type == KernelType::Linear && !batch.input.is_on_device &&
        state.gap + kMeasurementFactor * max_ratio * gradient_error >= problem->tolerance) {
      errors = variables.recompute_linear_gradient(batch);
    }
    state.gap = variables.compute_gap(batch.epsilon);
    state.rounding_allowance = variables.compute_gap(batch.epsilon, errors) - state.gap;
    return max_ratio;
  }

  // Returns true if most of the gradient's error comes from coefficients that have since decreased,
  // such as an outlier's initial one. A restart computes the gradient without it.
  bool should_recompute_gradient(const Solution& solution, const SolverState& state) {
    constexpr double kMinSquaredErrorRatio = 1e4;
    return state.squared_error >
               kMinSquaredErrorRatio * compute_squared_error(solution.dual_coefs) &&
           ++retry_count_ <= kMaxRetryCount;
  }

  // Reduces the tolerance so that the rounding allowance fits too. Returns false if it cannot.
  bool deduct_allowance(const SolverState& state) {
    if (state.rounding_allowance >= problem->tolerance || ++retry_count_ > kMaxRetryCount)
      return false;
    constexpr double kSafetyFactor = 0.8;  // the allowance changes as the solver continues
    tolerance_ =
        kSafetyFactor * std::min(tolerance_, problem->tolerance - state.rounding_allowance);
    return true;
  }

  // With a linear kernel, a large C and separable classes, violations far below the tolerance can
  // still exceed the whole objective. With few columns it is cheap to continue until the duality
  // gap is small. Returns true if the tolerance was reduced.
  bool tighten_tolerance(const Batch& batch, const Variables& variables, const Solution& solution) {
    constexpr int kMaxColumnCount = 256;
    constexpr double kTargetDualityGap = 1e-3;
    constexpr double kSafetyFactor = 0.9;
    constexpr double kMinTolerance = 1e-14;
    if (batch.kernel.type != KernelType::Linear || batch.input.column_count > kMaxColumnCount ||
        batch.epsilon == 0 || batch.is_search || problem->held_out) {
      return false;
    }
    const double gap_ratio = variables.compute_duality_gap(batch, solution.rho[0]) /
                             (kSafetyFactor * std::max(kTargetDualityGap, problem->tolerance));
    if (!(gap_ratio > 1 && std::isfinite(gap_ratio)) || tolerance_ <= kMinTolerance) return false;
    tolerance_ = std::max(tolerance_ / (2 * gap_ratio), kMinTolerance);
    return true;
  }

  bool restart_at(std::vector<DualCoef> coefs) {
    *initial_coefs_ = std::move(coefs);
    has_restart_ = true;
    return false;
  }

  std::vector<DualCoef>* initial_coefs_;
  std::span<Solution> solutions_;
  int64_t first_solution_index_;
  const Fallback* fallback_;
  double tolerance_;     // the problem's tolerance, or lower if that was not sufficient
  int retry_count_ = 0;  // for this path point, because of rounding errors
  std::span<const Norm> norms_;
  std::span<const double> kernel_errors_;
  // These three keep the values of SolverState between passes.
  int64_t max_steps_, work_limit_, extra_work_units_ = 0;
  double reported_fraction_ = 0;  // the progress that has been added to the pool
  bool has_restart_ = false;
};

// With fewer rows, the extra cost of float64 is negligible.
inline constexpr size_t kMinFloat32RowCount = 256;

// Device::solve<T>(batch, tasks, settings, pool) solves each task as far as the precision T allows.
// Returns the solutions as [problem][path point].
template <class Device>
std::vector<Solution> train(const Device& device, Batch& batch, const Settings& settings,
                            ThreadPool& pool) {
  const size_t path_length = batch.path.size();
  std::vector<Solution> solutions(batch.problems.size() * path_length);
  std::vector<Task> tasks;
  tasks.reserve(batch.problems.size());
  double total_work = 0;
  for (Problem& problem : batch.problems) {
    const size_t first_solution_index = tasks.size() * path_length;
    tasks.emplace_back(problem, std::span(&solutions[first_solution_index], path_length),
                       first_solution_index, settings);
    total_work += tasks.back().work_fraction;
  }
  for (Task& task : tasks) task.work_fraction /= total_work;
  if (!std::ranges::is_sorted(tasks, std::greater{}, &Task::work_fraction)) {
    std::ranges::stable_sort(tasks, std::greater{}, &Task::work_fraction);
  }

  bool uses_float32 =
      batch.rows.size() >= kMinFloat32RowCount && batch.kernel.type != KernelType::Precomputed;
  for (; !tasks.empty(); uses_float32 = false) {
    uses_float32 ? device.template solve<float>(batch, tasks, settings, pool)
                 : device.template solve<double>(batch, tasks, settings, pool);
    std::erase_if(tasks, [](const Task& task) { return task.is_solved(); });
    for (Task& task : tasks) {
      if (task.consume_restart() || uses_float32) continue;
      throw std::range_error(
          "The dual coefficients or intercepts are not finite, because the kernel values overflow. "
          "Scale the input data, or lower gamma, degree or C.");
    }
  }
  return solutions;
}

}  // namespace cusvm
