#include "bindings/convert.hpp"

#include <climits>
#include <string>

namespace cusvm::bindings {
namespace {

// Returns true if the subtree at `node` is numbered in preorder. Advances `next` past its nodes.
bool is_preorder(std::span<const TreeNode> tree, int class_count, int node, int& next) {
  if (node < 0) return ~node < class_count;
  if (node != next++ || node >= int(tree.size())) return false;
  return is_preorder(tree, class_count, tree[node].left, next) &&
         is_preorder(tree, class_count, tree[node].right, next);
}

}  // namespace

void require(bool condition, const char* subject) {
  if (!condition) throw std::invalid_argument(std::string("Inconsistent ") + subject + ".");
}

void require_equal(int64_t actual, int64_t expected, const char* subject) {
  if (actual == expected) return;
  throw std::invalid_argument(std::string("Inconsistent ") + subject + ": expected " +
                              std::to_string(expected) + ", got " + std::to_string(actual) + ".");
}

Indices Reader::read_indices(py::handle object, int64_t limit) {
  const Indices values = read_array<int>(object);
  for (const int index : values) {
    if (0 <= index && index < limit) continue;
    throw std::invalid_argument("Inconsistent indices: " + std::to_string(index) +
                                " is outside [0, " + std::to_string(limit) + ").");
  }
  return values;
}

std::span<const int64_t> Reader::read_offsets(py::handle object, size_t list_count,
                                              size_t item_count) {
  const auto values = read_array<int64_t>(object);
  require(values.size() == list_count + 1 && values.front() == 0 &&
              size_t(values.back()) <= item_count && std::ranges::is_sorted(values),
          "offsets: they must have one entry per list plus one, and ascend from 0 to at most the "
          "item count");
  return values;
}

Indices Reader::read_boundaries(py::handle object, int item_count) {
  const Indices values = read_array<int>(object);
  require(values.size() > 1 && values.front() == 0 && values.back() == item_count &&
              std::ranges::is_sorted(values),
          "group boundaries: they must ascend from 0 to the number of rows");
  return values;
}

Input Reader::read_input(py::handle rows) {
  Input input;
  const auto shape = py::cast<std::pair<int64_t, int64_t>>(rows.attr("shape"));
  require(shape.second <= INT_MAX, "number of columns: it must fit in a 32-bit integer");
  input.row_count = shape.first;
  input.column_count = int(shape.second);
  const bool is_dense = py::isinstance<py::array>(rows);
  if (!is_dense && py::hasattr(rows, "pointer")) {
    input.values = reinterpret_cast<const void*>(rows.attr("pointer").cast<uintptr_t>());
    input.is_float64 = rows.attr("is_float64").cast<bool>();
    input.is_on_device = true;
    return input;
  }
  const py::object values = is_dense ? py::reinterpret_borrow<py::object>(rows) : rows.attr("data");
  input.is_float64 = !py::isinstance<py::array_t<float>>(values);
  input.values = input.is_float64 ? static_cast<const void*>(read_array<double>(values).data())
                                  : read_array<float>(values).data();
  if (is_dense) return input;

  const Indices columns = read_indices(rows.attr("indices"), input.column_count);
  input.column_indices = columns.data();
  input.row_start =
      read_offsets(rows.attr("indptr"), input.row_count, std::min(columns.size(), py::len(values)))
          .data();
  for (int64_t row = 0; row < input.row_count; ++row) {
    const int* last = input.column_indices + input.row_start[row + 1];
    require(std::adjacent_find(input.column_indices + input.row_start[row], last,
                               std::greater_equal{}) == last,
            "order of sparse columns: the indices of each row must be sorted and unique");
  }
  return input;
}

Kernel read_kernel(py::handle spec) {
  return {KernelType(spec.attr("code").cast<int>()), spec.attr("gamma").cast<double>(),
          spec.attr("coef0").cast<double>(), spec.attr("degree").cast<int>()};
}

Settings read_settings(py::handle spec) {
  return {spec.attr("max_iter").cast<int64_t>(), spec.attr("shrinking").cast<bool>(),
          spec.attr("cache_bytes").cast<size_t>(), spec.attr("working_set_size").cast<int>()};
}

Fallback read_fallback(py::handle spec) {
  const auto run_fallback = [spec](int64_t solution_index, const Variables& variables,
                                   const Solution& solution, const SolverState& state) {
    py::gil_scoped_acquire gil;
    const py::tuple result = spec.attr("run_fallback")(
        solution_index, to_array(variables.row), to_array(variables.lower),
        to_array(variables.upper), to_array(variables.beta), to_array(variables.f),
        variables.second_constraint_start, py::make_tuple(solution.rho[0], solution.rho[1]),
        solution.gap, state.tolerance, state.work_units(), solution.status == Status::Imprecise);
    Reader reader;
    const auto beta = reader.read_array<double>(result[0]);
    if (!beta.empty()) {
      require_equal(beta.size(), variables.beta.size(), "length of the fallback's beta");
    }
    return FallbackResult{
        {beta.begin(), beta.end()},
        result[1].cast<int64_t>(),
        {result[2][py::int_(0)].cast<double>(), result[2][py::int_(1)].cast<double>()}};
  };
  return {spec.attr("base_step_count").cast<int64_t>(),
          spec.attr("steps_per_variable").cast<int64_t>(), run_fallback};
}

// The result calls back into `spec`, which must outlive it.
static KernelCallback read_kernel_callback(py::handle spec) {
  const auto copy_to_array = [](auto values) {
    return py::array(py::ssize_t(values.size()), values.data());
  };
  const auto compute_submatrix = [=](Indices rows, double* out, int stride) {
    py::gil_scoped_acquire gil;
    Reader reader;
    const size_t count = rows.size();
    const auto values =
        reader.read_array<double>(spec.attr("compute_submatrix")(copy_to_array(rows)));
    require_equal(values.size(), count * count, "size of the kernel callback's submatrix");
    for (size_t a = 0; a < count; ++a) std::copy_n(&values[a * count], count, out + a * stride);
  };
  const auto add_product = [=](Indices rows, std::span<const double> delta_beta, Indices targets,
                               double* f) {
    py::gil_scoped_acquire gil;
    Reader reader;
    const auto sums = reader.read_array<double>(spec.attr("compute_product")(
        copy_to_array(rows), copy_to_array(delta_beta), copy_to_array(targets)));
    require_equal(sums.size(), targets.size(), "length of the kernel callback's product");
    for (size_t t = 0; t < sums.size(); ++t) f[t] += sums[t];
  };
  return {compute_submatrix, add_product};
}

Batch Reader::read_batch(py::handle spec) {
  Batch batch;
  batch.input = read_input(spec.attr("X"));
  batch.kernel = read_kernel(spec.attr("kernel"));
  batch.rows = read_indices(spec.attr("rows"), batch.input.row_count);
  const int row_count = int(batch.rows.size());
  batch.linear = read_array<double>(spec.attr("linear"));
  batch.bound = read_array<double>(spec.attr("bound"));
  const Indices group_start = read_boundaries(spec.attr("group_start"), row_count);
  batch.class_start = read_boundaries(spec.attr("class_start"), row_count);
  batch.epsilon = spec.attr("epsilon").cast<double>();
  const auto path = read_array<double>(spec.attr("path"));
  batch.path.assign(path.begin(), path.end());
  require(!path.empty() && path[0] > 0 && std::ranges::is_sorted(path),
          "path: it must be non-empty, positive and ascending");
  batch.probe_rows = read_indices(spec.attr("probe_rows"), row_count);
  require(std::ranges::is_sorted(batch.probe_rows), "probes: they must be ascending");
  batch.is_search = spec.attr("is_search").cast<bool>();
  batch.has_two_constraints = spec.attr("has_two_constraints").cast<bool>();
  require(row_count > 0, "rows: the batch must have at least one");
  require_equal(batch.bound.size(), row_count, "length of bound");
  if (const py::object callback_spec = spec.attr("kernel_callback"); !callback_spec.is_none()) {
    require(batch.kernel.type == KernelType::Precomputed,
            "kernel: a kernel callback requires kernel='precomputed'");
    batch.kernel_callback = &(kernel_callback_ = read_kernel_callback(callback_spec));
  } else {
    require(batch.kernel.type != KernelType::Precomputed ||
                (!batch.input.is_sparse() && batch.input.column_count == batch.input.row_count),
            "precomputed kernel: X must be dense and square");
  }

  const Indices span_groups = read_indices(spec.attr("span_group"), group_start.size() - 1);
  const Indices span_bound_types =
      read_indices(spec.attr("span_bound_type"), int(BoundType::Either) + 1);
  const auto span_scales = read_array<double>(spec.attr("span_scale"));
  require_equal(span_bound_types.size(), span_groups.size(), "number of span bound types");
  require_equal(span_scales.size(), span_groups.size(), "number of span scales");
  const size_t problem_count = py::len(spec.attr("span_start")) - 1;
  const auto span_start = read_offsets(spec.attr("span_start"), problem_count, span_groups.size());
  const auto tolerance = read_array<double>(spec.attr("tolerance"));
  const auto held_out = read_array<bool>(spec.attr("held_out"));
  const Indices split = read_indices(spec.attr("split"), held_out.size() / row_count + 1);
  require_equal(tolerance.size(), problem_count, "length of tolerance");
  require_equal(split.size(), problem_count, "length of split");
  const size_t linear_stride = std::ssize(batch.linear) == row_count ? 0 : row_count;
  if (linear_stride > 0) {
    require_equal(batch.linear.size(), problem_count * row_count, "size of linear");
  }
  batch.problems.resize(problem_count);
  for (size_t p = 0; p < problem_count; ++p) {
    batch.problems[p].tolerance = tolerance[p];
    batch.problems[p].linear_offset = p * linear_stride;
    batch.problems[p].spans.reserve(span_start[p + 1] - span_start[p]);
    if (split[p] > 0) batch.problems[p].held_out = &held_out[size_t(split[p] - 1) * row_count];
    for (int64_t s = span_start[p]; s < span_start[p + 1]; ++s) {
      batch.problems[p].spans.push_back({group_start[span_groups[s]],
                                         group_start[span_groups[s] + 1],
                                         BoundType(span_bound_types[s]), span_scales[s]});
    }
  }
  if (const py::object start = spec.attr("initial_coefs"); !start.is_none()) {
    const Indices rows = read_indices(start.attr("indices"), row_count);
    const auto beta = read_array<double>(start.attr("data"));
    const auto indptr =
        read_offsets(start.attr("indptr"), problem_count, std::min(rows.size(), beta.size()));
    for (size_t p = 0; p < problem_count; ++p) {
      for (int64_t e = indptr[p]; e < indptr[p + 1]; ++e) {
        batch.problems[p].initial_coefs.push_back({rows[e], beta[e]});
      }
    }
  }
  return batch;
}

Model Reader::read_model(py::handle spec) {
  Model model;
  model.kernel = read_kernel(spec.attr("kernel"));
  model.vectors = read_input(spec.attr("vectors"));
  int64_t vector_count = model.vectors.row_count;
  if (model.kernel.type == KernelType::Precomputed) {
    model.support = read_indices(spec.attr("support"), model.vectors.column_count);
    vector_count = int64_t(model.support.size());
  }
  const py::object coef = spec.attr("coef");
  model.intercept = read_array<double>(spec.attr("intercept"));
  model.coef_indices = read_indices(coef.attr("indices"), vector_count);
  model.coef_values = read_array<double>(coef.attr("data"));
  const int64_t output_count = int64_t(model.intercept.size());
  model.coef_start = read_offsets(coef.attr("indptr"), output_count,
                                  std::min(model.coef_indices.size(), model.coef_values.size()));
  model.rule = MulticlassRule(spec.attr("rule").cast<int>());
  const int64_t class_count = model.class_count = spec.attr("class_count").cast<int>();
  model.tree_margin = spec.attr("tree_margin").cast<double>();
  const Indices children = read_array<int>(spec.attr("children"));
  model.tree = {reinterpret_cast<const TreeNode*>(children.data()), children.size() / 2};
  const int64_t expected = model.rule == MulticlassRule::OneVsOne
                               ? class_count * (class_count - 1) / 2
                               : class_count - (model.rule == MulticlassRule::Tree);
  require(output_count > 0, "number of outputs: the model must have at least one");
  require_equal(output_count, expected, "number of outputs");
  int node_count = 0;
  require(model.rule != MulticlassRule::Tree ||
              (is_preorder(model.tree, model.class_count, 0, node_count) &&
               node_count == output_count && node_count == int(model.tree.size())),
          "tree: children must list one node per output, in preorder");
  return model;
}

py::dict write_solutions(const std::vector<Solution>& solutions) {
  std::vector<int64_t> indptr{0}, step_counts, serial_step_counts, score_counts;
  std::vector<int> statuses, probe_indices;
  std::vector<double> rhos, gaps, squared_norms, mean_scores, rounding_errors, float64_errors,
      scores, probe_products;
  for (const Solution& solution : solutions) {
    indptr.push_back(indptr.back() + std::ssize(solution.dual_coefs));
  }
  // With many classes these two arrays are large, so they are written directly, without a copy.
  py::array_t<int> rows(indptr.back());
  py::array_t<double> beta(indptr.back());
  int* next_row = rows.mutable_data();
  double* next_beta = beta.mutable_data();
  for (const Solution& solution : solutions) {
    for (const DualCoef& coef : solution.dual_coefs) {
      *next_row++ = coef.row;
      *next_beta++ = coef.beta;
    }
    rhos.insert(rhos.end(), solution.rho, solution.rho + 2);
    scores.insert(scores.end(), solution.scores.begin(), solution.scores.end());
    for (const Probe& probe : solution.probes) {
      probe_indices.insert(probe_indices.end(), {int(gaps.size()), probe.index});
      probe_products.push_back(probe.product);
    }
    score_counts.push_back(int64_t(solution.scores.size()));
    squared_norms.push_back(solution.squared_norm);
    mean_scores.push_back(solution.mean_score);
    rounding_errors.push_back(solution.rounding_error);
    float64_errors.push_back(solution.float64_error);
    gaps.push_back(solution.gap);
    step_counts.push_back(solution.step_count);
    serial_step_counts.push_back(solution.serial_step_count);
    statuses.push_back(int(solution.status));
  }
  using namespace py::literals;
  return py::dict(
      "indptr"_a = to_array(indptr), "rows"_a = rows, "beta"_a = beta, "rho"_a = to_array(rhos),
      "scores"_a = to_array(scores), "score_counts"_a = to_array(score_counts),
      "gaps"_a = to_array(gaps), "squared_norms"_a = to_array(squared_norms),
      "mean_scores"_a = to_array(mean_scores), "rounding_errors"_a = to_array(rounding_errors),
      "float64_errors"_a = to_array(float64_errors), "probe_indices"_a = to_array(probe_indices),
      "probe_products"_a = to_array(probe_products), "step_counts"_a = to_array(step_counts),
      "serial_step_counts"_a = to_array(serial_step_counts), "status"_a = to_array(statuses));
}

ThreadPool::Monitor make_monitor(py::handle on_progress) {
  return [on_progress](double fraction_done) {
    py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (!on_progress.is_none()) on_progress(fraction_done);
  };
}

}  // namespace cusvm::bindings
