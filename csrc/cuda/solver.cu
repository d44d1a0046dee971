// Working-set decomposition on the GPU. The host queues outer iterations, and polls for completion.
#include <bit>

#include "core/rounding.hpp"
#include "cuda/active_set.cuh"
#include "cuda/device.hpp"
#include "cuda/kernel_matrix.cuh"
#include "cuda/matrix.cuh"
#include "cuda/momentum.cuh"
#include "cuda/smo.cuh"
#include "cuda/working_set.cuh"

namespace cusvm::cuda {
namespace {

// The kernels return immediately for a finished problem, so a few surplus iterations cost less than
// a synchronisation after each. The interval grows with the iteration count.
constexpr int kMinPollInterval = 4;
constexpr int kMaxPollInterval = 16;
constexpr size_t kMaxProblemCount = 65535;  // a grid's limit along y and z
constexpr size_t kMaxBatchBytes = size_t{2} << 30;
// Fractions of the free GPU memory. The rest is left for other programs.
constexpr double kBatchMemoryFraction = 0.125;
constexpr double kCacheMemoryFraction = 0.75;
// With fewer columns, computing a kernel value is as fast as storing and reading it.
constexpr int kMinCachedColumns = 48;
// A thread that scans variables gets about this many, so that their loads overlap.
constexpr int kVariablesPerScanThread = 4;
constexpr double kHostCyclesPerVariable = 30;

struct WorkingSetShape {
  int capacity, max_count;
};

// Steps are serial and cost about the same at any size, so large problems take the largest sets.
// A problem gets several sets if the batch's problems leave multiprocessors idle. The shape does
// not depend on the GPU or on its free memory, and so neither does the result.
WorkingSetShape choose_working_set_shape(int variable_count, const Batch& batch,
                                         const Settings& settings) {
  constexpr int kLargeProblemSize = 4 * kMaxWorkingSetSize;
  const int requested = settings.working_set_size > 0        ? settings.working_set_size
                        : variable_count > kLargeProblemSize ? kMaxWorkingSetSize
                                                             : kMaxWorkingSetSize / 2;
  const int capacity =
      round_up(std::clamp(std::min(requested, variable_count), 1, kMaxWorkingSetSize), kWarp);
  const size_t multiprocessors_per_problem =
      size_t(kCostModel.gpu_multiprocessor_count) / batch.problems.size();
  const int max_count =
      int(std::bit_floor(std::clamp<size_t>(multiprocessors_per_problem, 1, kMaxWorkingSetCount)));
  return {capacity, count_working_sets(variable_count, capacity, max_count)};
}

// The sums of beta that every step preserves, and the scale of their rounding errors.
struct ConstraintSums {
  double values[2] = {};
  double absolute_sum = 0;

  ConstraintSums() = default;
  explicit ConstraintSums(const Variables& v) {
    for (int i = 0; i < v.size(); ++i) {
      values[i >= v.second_constraint_start] += v.beta[i];
      absolute_sum += std::abs(v.beta[i]);
    }
  }
};

// Runs the checks of a solution that need no kernel values. Throws std::runtime_error if one fails.
void verify_solution(const Variables& v, const SolverState& solver, const ConstraintSums& initial,
                     double epsilon) {
  if (solver.status == Status::Overflow) return;
  // This is far above the accumulated rounding error of the maximum number of steps.
  constexpr double kMaxDrift = 1e-7;
  const auto require = [](bool condition, const char* error) {
    if (!condition) throw std::runtime_error(std::string("The GPU's solution is wrong: ") + error);
  };
  const ConstraintSums actual(v);
  for (int i = 0; i < v.size(); ++i) {
    require(v.lower[i] <= v.beta[i] && v.beta[i] <= v.upper[i],
            "a dual coefficient is out of bounds.");
  }
  for (int constraint : {0, 1}) {
    require(std::abs(actual.values[constraint] - initial.values[constraint]) <=
                kMaxDrift * (initial.absolute_sum + actual.absolute_sum),
            "its dual coefficients do not add up to the constrained sum.");
    require(!(v.compute_bounds(constraint, epsilon).gap() > solver.gap),
            "its gap exceeds the gap that the GPU reported.");
  }
}

// Solves a list of tasks in as many DeviceBatches as the memory requires. They share the buffers.
template <class T>
class BatchSolver {
 public:
  BatchSolver(DeviceBatch<T> device_batch, KernelCache<T>& cache, const Batch& batch,
              const Settings& settings, std::span<const Norm> norms,
              std::span<const double> kernel_errors, ThreadPool& pool)
      : device_(device_batch),
        cache_(cache),
        batch_(batch),
        settings_(settings),
        norms_(norms),
        kernel_errors_(kernel_errors),
        pool_(pool) {}

  // The tasks must be in order of descending size.
  void solve(std::span<Task> tasks, size_t max_bytes) {
    for (; !tasks.empty(); tasks = tasks.subspan(tasks_.size())) {
      take_tasks(tasks, max_bytes);
      allocate_arrays();
      for (bool is_first = true; std::ranges::any_of(problems_, &HostProblemState::is_running);
           is_first = false) {
        if (const int64_t delta_count = upload_problems(is_first)) update_gradient(delta_count);
        run_iterations();
        download_solutions();
      }
    }
  }

 private:
  struct HostProblemState {
    int64_t offset;
    Variables variables = {};
    SolverState solver = {};
    ConstraintSums initial_sums = {};
    bool is_running = true;
  };

  unsigned problem_count() const { return unsigned(tasks_.size()); }
  int max_size() const { return tasks_[0].problem->size(); }
  bool can_shrink() const { return settings_.shrinking && max_size() > device_.set_capacity; }
  dim3 segment_grid() const {
    return {unsigned(std::min(ceil_div(max_size(), Segment::get_length(1)), kMaxSegmentCount)),
            problem_count()};
  }

  // Calls callback(task, host state, device state) for each problem, in parallel.
  template <class Callback>
  void for_each_problem(Callback callback) {
    const double cycles = kHostCyclesPerVariable * variable_count_ / problem_count();
    pool_.parallel_for(problem_count(), cycles, [&](int64_t begin, int64_t end) {
      for (int64_t p = begin; p < end; ++p) callback(tasks_[p], problems_[p], host_states_[p]);
    });
  }

  // Takes the first tasks that fit in `max_bytes`, and at least one.
  void take_tasks(std::span<Task> tasks, size_t max_bytes) {
    const auto [capacity, set_count] =
        choose_working_set_shape(tasks[0].problem->size(), batch_, settings_);
    device_.set_capacity = capacity;
    device_.max_set_count = set_count;
    const size_t bytes_per_variable = VariableArrays<T>::kBytesPerVariable +
                                      ShrinkArrays::kBytesPerVariable + set_count * sizeof(double);
    const size_t bytes_per_problem =
        size_t(set_count) * capacity * (capacity * sizeof(T) + 3 * sizeof(BucketMinima));
    problems_.clear();
    variable_count_ = 0;
    for (const Task& task : tasks.first(std::min(tasks.size(), kMaxProblemCount))) {
      const int size = task.problem->size();
      const size_t bytes = (variable_count_ + size) * bytes_per_variable +
                           (problems_.size() + 1) * bytes_per_problem;
      if (bytes > max_bytes && !problems_.empty()) break;
      problems_.push_back({variable_count_});
      variable_count_ += size;
    }
    tasks_ = tasks.first(problems_.size());
    host_states_.resize(problem_count());
    for_each_problem([&](Task& task, HostProblemState& problem, ProblemState&) {
      problem.variables = Variables(batch_, *task.problem, task.path_index);
      problem.solver = task.create_state(norms_, kernel_errors_);
    });
  }

  // Arrays of one type are contiguous in one buffer, and those that the host writes come first.
  void allocate_arrays() {
    const size_t n = variable_count_, delta_count = n + kExtraDeltaCount * problem_count();
    const size_t selection_size =
        size_t(problem_count()) * device_.max_set_count * device_.set_capacity;
    const size_t segment_count = size_t(segment_grid().x) * problem_count();
    const size_t stack_size = can_shrink() ? kShrinkStackFactor * n : 0;
    states_.resize(problem_count());
    bucket_minima_.resize(selection_size * device_.constraint_count);
    reals_.resize((6 + device_.max_set_count) * n + selection_size + stack_size);
    integers_.resize(3 * n + delta_count + 2 * selection_size + segment_count + stack_size);
    subproblem_matrices_.resize(selection_size * device_.set_capacity);
    delta_beta_.resize(delta_count);
    shrink_levels_.resize(can_shrink() ? size_t(problem_count()) * kMaxShrinkLevels : 0);
    momentum_sums_.resize(segment_count);

    double* reals = reals_.data();
    int* integers = integers_.data();
    const auto take = [](auto*& next, size_t count) { return std::exchange(next, next + count); };
    VariableArrays<T>& v = device_.variables;
    for (double** array : {&v.beta, &v.f, &v.lower, &v.upper, &v.previous_beta, &v.previous_f}) {
      *array = take(reals, n);
    }
    v.row = take(integers, n);
    v.delta_row = take(integers, delta_count);
    v.selected_in = take(integers, n);
    v.delta_beta = delta_beta_.data();
    device_.states = states_.data();
    device_.bucket_minima = bucket_minima_.data();
    device_.subproblem_matrices = subproblem_matrices_.data();
    device_.selected = take(integers, selection_size);
    device_.partitioned = take(integers, selection_size);
    device_.initial_beta = take(reals, selection_size);
    device_.products = take(reals, device_.max_set_count * n);
    shrink_ = {.levels = shrink_levels_.data(),
               .stack = take(integers, stack_size),
               .stack_beta = stack_size ? reals : nullptr,
               .shrunk = take(integers, n),
               .segment_counts = integers};
    if (device_.max_set_count > 1 && projections_.size() == 0) project_rows();
  }

  Projections<T> projections() const { return {projections_.data(), int(batch_.rows.size())}; }

  void project_rows() {
    projections_.resize(Projections<T>::kPivotCount * batch_.rows.size());
    dispatch_product(device_.matrix, [&]<class Product>(Product) {
      launch(compute_projections<Product, T>,
             unsigned(ceil_div(batch_.rows.size(), kTileColumns<T>)), kTileThreads, device_,
             projections());
    });
  }

  // The first upload also requests the gradient at the starting points. Returns their number of
  // non-zeros.
  int64_t upload_problems(bool is_first) {
    const size_t n = variable_count_;
    const auto has_start = [](const Task& task) { return !task.problem->initial_coefs.empty(); };
    const bool has_deltas = is_first && std::ranges::any_of(tasks_, has_start);
    Buffer<T> delta_beta(has_deltas ? delta_beta_.size() : 0);
    host_integers_.resize(n + delta_beta.size());
    host_reals_.resize(4 * n);
    std::atomic<int64_t> total_delta_count = 0;
    for_each_problem([&](const Task& task, HostProblemState& problem, ProblemState& state) {
      const Variables& v = problem.variables;
      const WorkingSetShape shape = choose_working_set_shape(v.size(), batch_, settings_);
      state = {problem.solver,  problem.offset,      v.second_constraint_start, shape.capacity,
               shape.max_count, {nullptr, v.size()}, !problem.is_running};
      int array = 0;
      for (const auto* values : {&v.beta, &v.f, &v.lower, &v.upper}) {
        std::ranges::copy(*values, host_reals_.begin() + array++ * n + problem.offset);
      }
      std::ranges::copy(v.row, host_integers_.begin() + problem.offset);
      problem.initial_sums = ConstraintSums(v);
      if (!has_deltas) return;
      const int64_t offset = problem.offset + (&task - tasks_.data()) * kExtraDeltaCount;
      int count = 0;
      for (const auto [row, beta] : task.problem->get_net_initial_coefs()) {
        host_integers_[n + offset + count] = row;
        delta_beta[offset + count++] = T(beta);
      }
      state.request_update(count, state.active);
      total_delta_count += count;
    });
    integers_.fill_bytes(0);
    upload(reals_.data(), host_reals_.data(), host_reals_.size(), &pool_);
    upload(integers_.data(), host_integers_.data(), host_integers_.size(), &pool_);
    upload(delta_beta_.data(), delta_beta.data(), delta_beta.size(), &pool_);
    states_.assign(host_states_, &pool_);
    running_count_ = std::ranges::count(problems_, true, &HostProblemState::is_running);
    return total_delta_count;
  }

  void run_iterations() {
    bool uses_momentum = false;
    for (int iteration_count = 0; running_count_ > 0;) {
      pool_.throw_if_cancelled();
      bool has_changed = false;
      for (unsigned p = 0; p < problem_count(); ++p) {
        ProblemState& state = host_states_[p];
        if (state.is_finished) continue;
        if (iteration_count > 0) tasks_[p].report_progress(state.solver.fraction_done(), pool_);
        // Momentum costs four launches per iteration, so it is enabled only when a problem is near
        // to using it.
        if (!state.momentum.is_enabled && is_near_momentum(state, iteration_count)) {
          state.momentum.is_enabled = has_changed = uses_momentum = true;
        }
      }
      if (has_changed) states_.assign(host_states_, &pool_);
      const int interval = std::clamp(iteration_count / 4, kMinPollInterval, kMaxPollInterval);
      for (int i = 0; i < interval; ++i, ++iteration_count) {
        if (uses_momentum) extrapolate();
        select_working_sets();
        solve_subproblems();
      }
      download(host_states_.data(), states_.data(), problem_count());
      running_count_ = std::ranges::count(host_states_, false, &ProblemState::is_finished);
    }
  }

  static bool is_near_momentum(const ProblemState& state, int iteration_count) {
    return iteration_count > 0 &&
           2 * state.solver.step_count >= get_momentum_start_step(state.active.count);
  }

  void extrapolate() {
    launch(measure_extrapolation<T>, segment_grid(), kThreads, device_, momentum_sums_.data());
    launch(apply_extrapolation<T>, segment_grid(), kThreads, device_, momentum_sums_.data());
    multiply_deltas();
    add_products_to_gradient();
  }

  void select_working_sets() {
    const int capacity = device_.set_capacity, set_count = device_.max_set_count;
    const int warp_count =
        std::clamp(max_size() / (capacity * kVariablesPerScanThread), 1, kMaxBlockThreads / kWarp);
    launch(reduce_buckets<T>,
           dim3(set_count * capacity / kWarp, problem_count(), device_.constraint_count),
           warp_count * kWarp, device_);
    launch(set_count > 1 ? select_working_set<T, kMaxWorkingSetCount> : select_working_set<T, 1>,
           problem_count(), capacity, device_, shrink_.levels);
    if (can_shrink()) {
      launch(count_selected<T>, segment_grid(), kThreads, device_, shrink_);
      launch(partition_active<T>, segment_grid(), kThreads, device_, shrink_);
    }
    if (set_count > 1) {
      launch(partition_working_sets<T>, dim3(set_count, problem_count()), capacity, device_,
             projections());
    }
  }

  void solve_subproblems() {
    const int capacity = device_.set_capacity, set_count = device_.max_set_count;
    const int tile_count = ceil_div(capacity, kTileColumns<T>) * ceil_div(capacity, kTileRows);
    dispatch_product(device_.matrix, [&]<class Product>(Product) {
      launch(compute_subproblem_matrices<Product, T>,
             dim3(get_grid_width(tile_count, running_count_), set_count, problem_count()),
             kTileThreads, device_);
    });
    launch(device_.constraint_count == 1 ? solve_subproblem<T, 1> : solve_subproblem<T, 2>,
           dim3(problem_count(), set_count), get_smo_thread_count(capacity), device_);
    // Unshrinking has more deltas, but only for rows that have changed before.
    update_gradient(running_count_ * set_count * capacity, set_count > 1);
  }

  void update_gradient(int64_t max_new_row_count, bool should_combine_sets = false) {
    // A problem that fits one working set updates its gradient from that set's matrix.
    if (max_size() > device_.set_capacity) {
      cache_.add_pending_rows(device_, problem_count(), max_new_row_count);
    }
    multiply_deltas();
    if (should_combine_sets) {
      const int warp_count = device_.max_set_count * count_warps_per_set(device_.set_capacity);
      launch(combine_directions<T>, problem_count(), warp_count * kWarp, device_);
    }
    add_products_to_gradient();
  }

  void multiply_deltas() {
    const int64_t item_count =
        int64_t(ceil_div(max_size(), kTileColumns<T>)) * device_.max_set_count;
    dispatch_product(device_.matrix, [&]<class Product>(Product) {
      launch(compute_products<Product, T>,
             dim3(get_grid_width(item_count, running_count_), problem_count()), kTileThreads,
             device_, cache_.view());
    });
  }

  void add_products_to_gradient() {
    launch(add_products<T>,
           dim3(get_grid_width(count_blocks(max_size()), running_count_), problem_count()),
           kThreads, device_);
  }

  void download_solutions() {
    download(host_reals_.data(), reals_.data(), 2 * variable_count_);
    for_each_problem([&](Task& task, HostProblemState& problem, const ProblemState& state) {
      if (!problem.is_running) return;
      Variables& v = problem.variables;
      std::copy_n(host_reals_.begin() + problem.offset, v.size(), v.beta.begin());
      std::copy_n(host_reals_.begin() + variable_count_ + problem.offset, v.size(), v.f.begin());
      problem.solver = state.solver;
      verify_solution(v, problem.solver, problem.initial_sums, batch_.epsilon);
      problem.is_running = task.finish_path_point<T>(batch_, v, problem.solver, pool_);
    });
  }

  DeviceBatch<T> device_;
  ShrinkArrays shrink_ = {};
  KernelCache<T>& cache_;
  const Batch& batch_;
  const Settings& settings_;
  const std::span<const Norm> norms_;
  const std::span<const double> kernel_errors_;
  ThreadPool& pool_;

  std::span<Task> tasks_;  // the tasks of the current DeviceBatch
  std::vector<HostProblemState> problems_;
  std::vector<ProblemState> host_states_;  // as of the last poll
  int64_t variable_count_ = 0, running_count_ = 0;
  Buffer<double> host_reals_;
  Buffer<int> host_integers_;

  DeviceBuffer<ProblemState> states_;
  DeviceBuffer<BucketMinima> bucket_minima_;
  DeviceBuffer<ShrinkLevel> shrink_levels_;
  DeviceBuffer<MomentumSums> momentum_sums_;
  DeviceBuffer<double> reals_;
  DeviceBuffer<int> integers_;
  DeviceBuffer<T> delta_beta_, subproblem_matrices_, projections_;
};

}  // namespace

template <class T>
void Device::solve(const Batch& batch, std::span<Task> tasks, const Settings& settings,
                   ThreadPool& pool) const {
  const DeviceGuard guard(id);
  DeviceMatrix<T> matrix;
  const auto norms =
      matrix.encode_reference({batch.input, batch.rows}, batch.kernel, kSparsity, pool).norms;
  const DeviceView<T> view = matrix.view();
  std::vector<double> errors =
      estimate_kernel_errors<T>(batch.kernel, norms, view.uses_direct_sum, kIsFloat32<T>);
  for (double& error : errors) error *= matrix.rounding_error_factor();
  if (!is_all_finite(errors)) return;
  const DeviceBuffer<double> device_errors(errors);

  const size_t free_bytes = get_free_memory(id);
  const bool is_precomputed = batch.kernel.type == KernelType::Precomputed;
  const bool is_worth_caching =
      !is_precomputed && (view.width >= kMinCachedColumns || view.entry_start);
  KernelCache<T> cache(
      int(batch.rows.size()),
      is_worth_caching ? std::min<size_t>(settings.cache_bytes, kCacheMemoryFraction * free_bytes)
                       : 0);
  const double seconds_per_value =
      batch.problems.size() *
      kCostModel.get_gpu_value_seconds(is_precomputed ? 0 : view.width, matrix.entries_per_row());
  const DeviceBatch<T> device_batch{
      batch.kernel,     view, device_errors.data(), batch.epsilon, 1 + batch.has_two_constraints,
      seconds_per_value};
  BatchSolver<T>(device_batch, cache, batch, settings, norms, errors, pool)
      .solve(tasks, std::min<size_t>(kMaxBatchBytes, kBatchMemoryFraction * free_bytes));
}

template void Device::solve<float>(const Batch&, std::span<Task>, const Settings&,
                                   ThreadPool&) const;
template void Device::solve<double>(const Batch&, std::span<Task>, const Settings&,
                                    ThreadPool&) const;

}  // namespace cusvm::cuda
