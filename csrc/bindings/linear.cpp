// The linear solvers of cusvm_plates._cpu. engine/linear/_problems.py defines the arguments'
// fields.
#include "bindings/convert.hpp"
#include "cpu/ops.hpp"
#include "linear/problem.hpp"

namespace cusvm::bindings {
namespace {

// If one pass over all problems costs less, starting a thread would take longer than the fit.
constexpr double kMinParallelPassCycles = 3e4;

const linear::Loops& find_loops(const std::string& isa) {
  [[maybe_unused]] const std::string_view name = cpu::find_instruction_set(isa).name;
#ifdef __x86_64__
  if (name == "avx512vnni") return linear::avx512vnni;
  if (name == "avx512") return linear::avx512;
  if (name == "avx2") return linear::avx2;
#endif
  return linear::baseline;
}

// Returns the weights (n_problems, n_columns + 1), the iteration counts, and which problems
// converged.
py::tuple solve_linear(const std::string& isa, py::handle X, py::handle spec, py::handle parameters,
                       int max_iterations, double max_dual_passes, int thread_count,
                       py::handle on_progress) {
  Reader reader;
  const Input input = reader.read_input(X);
  require(!input.is_on_device, "location of the rows: they must be in host memory");
  require(input.column_count < INT_MAX - linear::kWidthPadding, "number of columns");
  const RowSelection selection(input, reader.read_indices(spec.attr("rows"), input.row_count));
  require(selection.row_count > 0, "number of rows");
  const auto read_row_values = [&]<class T = double>(const char* name) {
    const auto values = reader.read_array<T>(spec.attr(name));
    require_equal(values.size(), selection.row_count, name);
    return values;
  };
  const auto lower = read_row_values("lower"), upper = read_row_values("upper");
  const auto cost = read_row_values("cost"), positive_cost = read_row_values("positive_cost");
  const auto positive_problem = read_row_values.operator()<int>("positive_problem");
  const auto primal_tolerances = reader.read_array<double>(spec.attr("primal_tolerances"));
  const auto read_flag = [&](const char* name) { return parameters.attr(name).cast<bool>(); };
  const linear::Settings settings{read_flag("is_squared"),
                                  read_flag("has_l1_penalty"),
                                  read_flag("is_classifier"),
                                  read_flag("uses_dual_rule"),
                                  parameters.attr("tol").cast<double>(),
                                  max_iterations,
                                  max_dual_passes};
  const double bias = parameters.attr("bias").cast<double>();
  const linear::Loops& loops = find_loops(isa);

  const int64_t problem_count = primal_tolerances.size(), stride = input.column_count + 1;
  py::array_t<double> weights =
      py::module_::import("numpy").attr("zeros")(py::make_tuple(problem_count, stride));
  py::array_t<int> iteration_counts(problem_count);
  py::array_t<bool> is_converged(problem_count);
  double* weights_out = weights.mutable_data();
  int* counts_out = iteration_counts.mutable_data();
  bool* converged_out = is_converged.mutable_data();
  const auto solve_all = [&](ThreadPool& pool) {
    const linear::Rows rows(selection, bias, loops, pool);
    const auto solve_one = [&](int index) {
      const linear::Vector zeros(rows.count());
      linear::Problem problem{
          rows, settings, zeros, zeros, zeros, primal_tolerances[index], 1.0 / problem_count};
      for (int i = 0; i < rows.count(); ++i) {
        const bool is_positive = positive_problem[i] == index;
        const double row_cost = is_positive ? positive_cost[i] : cost[i];
        // A row without a cost gets an unbounded interval, so that the solvers can divide by costs.
        problem.lower[i] = row_cost <= 0 ? -INFINITY : is_positive ? 1 : lower[i];
        problem.upper[i] = row_cost <= 0 || is_positive ? INFINITY : upper[i];
        problem.cost[i] = row_cost <= 0 ? 1 : row_cost;
      }
      const linear::Solution solution = linear::solve(problem);
      problem.set_progress(1);
      for (size_t j = 0; j < rows.input_columns().size(); ++j) {
        weights_out[index * stride + rows.input_columns()[j]] = solution.w[j];
      }
      counts_out[index] = solution.iteration_count;
      converged_out[index] = solution.is_converged;
    };
    if (rows.product_cycles() * rows.count() * problem_count >= kMinParallelPassCycles) {
      return pool.run_tasks(int(problem_count), solve_one);
    }
    for (int index = 0; index < problem_count; ++index) solve_one(index);
  };
  run_without_gil(thread_count, solve_all, on_progress);
  return py::make_tuple(weights, iteration_counts, is_converged);
}

}  // namespace

void bind_linear(py::module_& module) { module.def("solve_linear", &solve_linear); }

}  // namespace cusvm::bindings
