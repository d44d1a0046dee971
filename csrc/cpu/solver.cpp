// Working-set decomposition: select, solve the subproblem, update the gradient, shrink.
#include "cpu/solver.hpp"

#include <utility>

#include "core/rounding.hpp"
#include "cpu/momentum.hpp"
#include "cpu/subproblem.hpp"
#include "cpu/working_set.hpp"

namespace cusvm::cpu {
namespace {

// With many rows, a linear kernel spends far more on passes over them than on steps. These
// constants convert the passes to work units.
constexpr double kScanCyclesPerIteration = 6;  // for each active variable
constexpr double kCyclesPerStep = 1000;

template <class T>
struct SolverContext {
  const Batch& batch;
  const Settings& settings;
  const Ops<T>& ops;
  std::span<const Norm> norms;
  const std::vector<double>& errors;
  KernelMatrix<T>& kernel;
  ThreadPool& pool;
};

// One thread's buffers. They outlive a problem, because allocation would dominate a tiny one.
template <class T>
struct Workspace {
  Subproblem<T> subproblem;
  std::vector<int> positions;
  BetaDeltas deltas;
};

// A larger working set needs fewer passes over the data, but each of its steps costs more, and more
// of its changes are later undone.
int get_working_set_size(int variable_count, const Settings& settings) {
  if (settings.working_set_size > 0)
    return std::min(settings.working_set_size, kMaxSubproblemSize / 4);
  // Tuned on the benchmark workloads. The largest subproblem fills the L2 cache.
  constexpr int kSqrtFactor = 4;
  constexpr int kMinSize = 64;
  constexpr int kMaxSize = 512;
  return round_up(std::clamp(int(kSqrtFactor * std::sqrt(variable_count)), kMinSize, kMaxSize),
                  2 * kPadding);
}

template <class T>
class Solver {
 public:
  Solver(const SolverContext<T>& context, Task& task, Variables& variables, SolverState& state,
         Workspace<T>& workspace)
      : context_(context),
        task_(task),
        variables_(variables),
        state_(state),
        capacity_(get_working_set_size(variables_.size(), context.settings)),
        active_(variables_, context.batch.epsilon, context.kernel),
        selector_(context.ops, capacity_, context.batch.has_two_constraints ? 2 : 1),
        momentum_(variables_, active_, context.batch.epsilon, context.kernel),
        subproblem_(workspace.subproblem),
        positions_(workspace.positions),
        deltas_(workspace.deltas) {
    retained_.reserve(std::min(capacity_, variables_.size()));
  }

  void solve() {
    while (true) {
      context_.pool.throw_if_cancelled();
      update_bounds();
      state_.check_convergence<T>(bounds_, context_.batch.epsilon);
      if (!active_.is_unshrunk() && state_.should_unshrink(active_.last_shrink_gap())) {
        active_.unshrink();
        momentum_.reset();
        iteration_count_ = 0;
        state_.is_stalled = false;
        continue;
      }
      if (state_.status != Status::Running) break;
      task_.report_progress(state_.fraction_done(), context_.pool);
      if (context_.settings.shrinking && !fits_subproblem() &&
          iteration_count_ % kShrinkInterval == 0 &&
          active_.shrink(bounds_, state_.gap, context_.pool)) {
        momentum_.reset();
        update_bounds();
      }
      const auto on_move = [&](int k, double previous_beta) { record_delta(k, previous_beta, 0); };
      if (state_.uses_momentum(active_.size()) && momentum_.extrapolate(on_move)) {
        update_bounds();
      }
      run_outer_iteration();
      ++iteration_count_;
    }
    active_.store_gradient();
  }

 private:
  // Returns whether all the active variables should form one subproblem, whose kernel matrix is
  // computed once and which needs far fewer steps. The size limit grows with the iteration count,
  // because a problem that has taken many iterations is likely to take many more.
  bool fits_subproblem() const {
    constexpr double kMaxRowCount = kMaxSubproblemSize - 2 * kPadding;  // 16 or 32 MB per thread
    // With more columns than rows, most rows become support vectors, and all values are needed.
    const int column_count = context_.batch.kernel.type == KernelType::Precomputed
                                 ? 0
                                 : context_.batch.input.column_count;
    if (variables_.size() <= std::min<double>(kMaxRowCount, column_count)) return true;
    // The limit is a multiple of the working-set size. Enlarging it by kSizeRatioPerIteration costs
    // about as much as one outer iteration.
    constexpr double kInitialSizeRatio = 1.5;
    constexpr double kSizeRatioPerIteration = 0.3;
    return active_.size() <=
           std::min(kMaxRowCount,
                    (kInitialSizeRatio + kSizeRatioPerIteration * iteration_count_) * capacity_);
  }

  // Also fills the selector's buckets, unless all the active variables will form the working set.
  void update_bounds() {
    if (!fits_subproblem()) return selector_.scan(active_, bounds_, context_.pool);
    bounds_[0] = bounds_[1] = {};
    for (int k = 0; k < active_.size(); ++k) {
      bounds_[k >= active_.second_constraint_start].include(active_.f[k] + active_.up_offset[k],
                                                            active_.f[k] + active_.low_offset[k]);
    }
  }

  // Updates the rounding-error estimate and the offsets after beta has changed at position `k`.
  void record_delta(int k, double previous_beta, double repeat_count) {
    state_.squared_error += SolverState::compute_error_change(
        previous_beta, variables_.beta[active_.variable_indices[k]],
        context_.errors[active_.rows[k]], repeat_count);
    active_.update_offsets(k);
  }

  void run_outer_iteration() {
    const bool holds_all_active = fits_subproblem();
    positions_.resize(holds_all_active ? active_.size() : 0);
    std::iota(positions_.begin(), positions_.end(), 0);
    if (!holds_all_active) positions_ = selector_.select_working_set(active_, bounds_, retained_);
    subproblem_.load(positions_, active_, variables_, bounds_, context_.kernel);
    const double repeat_count = state_.uses_momentum(active_.size()) ? kMomentumRepeatCount : 1;
    const int max_steps =
        state_.get_max_subproblem_steps(subproblem_.size(), active_.size(), holds_all_active);
    const int step_count =
        subproblem_.solve(context_.ops, context_.batch.epsilon,
                          state_.get_subproblem_tolerance(holds_all_active), max_steps);
    state_.step_count += step_count;
    state_.serial_step_count += step_count;

    deltas_.rows.clear();
    deltas_.values.clear();
    retained_.clear();
    for (int b = 0; b < subproblem_.size(); ++b) {
      const int k = subproblem_.active_positions[b];
      if (k == Subproblem<T>::kInvalidIndex) continue;
      const int i = active_.variable_indices[k];
      const double previous_beta = std::exchange(variables_.beta[i], subproblem_.beta[b]);
      deltas_.add(holds_all_active ? b : active_.rows[k], variables_.beta[i] - previous_beta);
      record_delta(k, previous_beta, repeat_count);
      if (is_free(variables_.beta[i], variables_.lower[i], variables_.upper[i]))
        retained_.push_back(i);
    }
    state_.is_stalled = deltas_.rows.empty();
    const double cycles = context_.kernel.estimate_iteration_cycles(
        subproblem_.size(), deltas_.rows.size(), active_.size());
    if (context_.settings.gpu_switch) context_.settings.gpu_switch->add(cycles, step_count);
    if (context_.batch.kernel.type == KernelType::Linear && !holds_all_active) {
      state_.extra_work_units +=
          int64_t((cycles + kScanCyclesPerIteration * active_.size()) / kCyclesPerStep);
    }
    if (holds_all_active) {
      subproblem_.update_gradient(context_.ops, deltas_, active_.f.data());
    } else {
      context_.kernel.add_product(deltas_, active_.rows, active_.f.data());
    }
  }

  const SolverContext<T>& context_;
  Task& task_;
  Variables& variables_;
  SolverState& state_;
  const int capacity_;
  ActiveSet<T> active_;
  WorkingSetSelector<T> selector_;
  Momentum<T> momentum_;
  Subproblem<T>& subproblem_;
  std::vector<int>& positions_;  // of the working set, in the active set
  BetaDeltas& deltas_;
  GradientBounds bounds_[2];
  std::vector<int> retained_;  // the free variables of the previous working set
  int iteration_count_ = 0;    // since the last unshrink
};

template <class T>
void solve_task(const SolverContext<T>& context, Task& task, Workspace<T>& workspace) {
  Variables variables(context.batch, *task.problem, task.path_index);
  SolverState state = task.create_state(context.norms, context.errors);
  BetaDeltas initial_beta;
  for (const auto [row, beta] : task.problem->get_net_initial_coefs()) initial_beta.add(row, beta);
  context.kernel.add_product(initial_beta, variables.row, variables.f.data());
  do {
    Solver<T>(context, task, variables, state, workspace).solve();
  } while (task.finish_path_point<T>(context.batch, variables, state, context.pool));
  context.kernel.release(*task.problem);
}

}  // namespace

template <class T>
void Device::solve(const Batch& batch, std::span<Task> tasks, const Settings& settings,
                   ThreadPool& pool) const {
  // A callable kernel's values are assumed to round like dot products of rows with the same norms.
  const Kernel input_kernel =
      batch.kernel_callback ? Kernel{KernelType::Linear, 0, 0, 0} : batch.kernel;
  const auto matrix = make_reference_matrix<T>({batch.input, batch.rows}, input_kernel, pool);
  const std::vector<double> errors =
      estimate_kernel_errors<T>(input_kernel, matrix.norms, matrix.uses_direct_sum, kIsFloat32<T>);
  if (!is_all_finite(errors)) return;
  const Ops<T>& ops = instructions.ops<T>();
  KernelMatrix<T> kernel(matrix, batch, tasks, settings, ops, pool);
  const SolverContext<T> context{batch, settings, ops, matrix.norms, errors, kernel, pool};
  std::vector<Workspace<T>> workspaces(pool.size());
  pool.run_tasks(int(tasks.size()),
                 [&](int t) { solve_task(context, tasks[t], workspaces[pool.thread_id()]); });
}

template void Device::solve<float>(const Batch&, std::span<Task>, const Settings&,
                                   ThreadPool&) const;
template void Device::solve<double>(const Batch&, std::span<Task>, const Settings&,
                                    ThreadPool&) const;

}  // namespace cusvm::cpu
