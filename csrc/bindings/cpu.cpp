// The extension module cusvm_plates._cpu.
#include "vision/cpu.hpp"

#include <pybind11/stl.h>

#include "bindings/engine.hpp"
#include "core/compensated_sum.hpp"
#include "core/cost_model.hpp"
#include "core/probability.hpp"
#include "core/tree.hpp"
#include "core/variance.hpp"
#include "cpu/kernel_values.hpp"
#include "cpu/predictor.hpp"

namespace cusvm::bindings {
namespace {

struct CpuBackend {
  using DeviceId = std::string;
  using ImageBatch = cpu::ImageBatch;
  template <class T>
  using Predictor = cpu::Predictor<T>;

  static constexpr bool kSupportsKernelCallback = true;

  static cpu::Device get_device(const std::string& name) {
    return {cpu::find_instruction_set(name)};
  }
  static void check_input(const Input& input) {
    require(!input.is_on_device, "location of the rows: they must be in host memory");
  }
};

std::vector<std::string> list_instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::InstructionSet* set : cpu::get_instruction_sets()) names.push_back(set->name);
  return names;
}

Kernel read_computable_kernel(py::handle spec) {
  const Kernel kernel = read_kernel(spec);
  require(kernel.type != KernelType::Precomputed,
          "kernel: this function does not accept 'precomputed'");
  return kernel;
}

// Returns K(X[rows], Z) with shape (len(rows), len(Z)).
py::array_t<double> compute_kernel_matrix(const std::string& isa, py::handle X, py::handle rows,
                                          py::handle Z, py::handle spec, int thread_count) {
  Reader reader;
  const Input left = reader.read_input(X), right = reader.read_input(Z);
  CpuBackend::check_input(left);
  CpuBackend::check_input(right);
  require_equal(right.column_count, left.column_count, "number of columns of Z");
  require(0 < right.row_count && right.row_count <= INT_MAX,
          "number of rows of Z: it must be in [1, 2^31)");
  const RowSelection selection(left, reader.read_indices(rows, left.row_count));
  const Kernel kernel = read_computable_kernel(spec);
  py::array_t<double> values({int64_t{selection.row_count}, right.row_count});
  double* out = values.mutable_data();
  run_without_gil(thread_count, [&](ThreadPool& pool) {
    cpu::compute_kernel_values(selection, {right, 0, int(right.row_count)}, kernel,
                               CpuBackend::get_device(isa), out, pool);
  });
  return values;
}

// Returns K(x, x) for each row of X, with shape (len(X),).
py::array_t<double> compute_kernel_diagonal(const std::string& isa, py::handle X, py::handle spec,
                                            int thread_count) {
  Reader reader;
  const Input input = reader.read_input(X);
  CpuBackend::check_input(input);
  require(input.row_count <= INT_MAX, "number of rows of X: it must be below 2^31");
  const Kernel kernel = read_computable_kernel(spec);
  py::array_t<double> values(input.row_count);
  double* out = values.mutable_data();
  run_without_gil(thread_count, [&](ThreadPool& pool) {
    cpu::compute_kernel_diagonal({input, 0, int(input.row_count)}, kernel,
                                 CpuBackend::get_device(isa), out, pool);
  });
  return values;
}

// Returns X[rows] for a dense X. It is parallel, because on one thread this copy would take as long
// as a fit on a GPU.
py::array take_rows(py::handle X, py::handle rows, int thread_count) {
  Reader reader;
  const Input input = reader.read_input(X);
  CpuBackend::check_input(input);
  require(!input.is_sparse(), "format of X: it must be dense");
  const Indices row_indices = reader.read_indices(rows, input.row_count);
  py::array result;
  input.visit_values([&]<class T>(const T* values) {
    result = py::array_t<T>({int64_t(row_indices.size()), int64_t{input.column_count}});
    T* out = static_cast<T*>(result.mutable_data());
    const int64_t width = input.column_count;
    run_without_gil(thread_count, [&](ThreadPool& pool) {
      pool.parallel_for(row_indices.size(), 2.0 * width, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          std::copy_n(values + row_indices[i] * width, width, out + i * width);
        }
      });
    });
  });
  return result;
}

// Returns the children of each node, with shape (class_count - 1, 2). `gram` has shape (n, n) and
// `labels` has shape (n,).
py::array_t<int> build_tree_children(py::handle gram, py::handle labels, int class_count) {
  Reader reader;
  const auto values = reader.read_array<double>(gram);
  const Indices label_indices = reader.read_indices(labels, class_count);
  require(class_count > 1, "number of classes: it must be at least 2");
  require_equal(values.size(), label_indices.size() * label_indices.size(), "size of gram");
  const auto tree = run_without_gil(
      1, [&](ThreadPool& pool) { return build_tree(values, label_indices, class_count, pool); });
  return py::array_t<int>({int(tree.size()), 2}, &tree.front().left);
}

double compute_row_variance(py::handle spec, py::handle rows, int thread_count) {
  Reader reader;
  const Input input = reader.read_input(spec);
  CpuBackend::check_input(input);
  const RowSelection selection(input, reader.read_indices(rows, input.row_count));
  return run_without_gil(thread_count,
                         [&](ThreadPool& pool) { return compute_variance(selection, pool); });
}

// Returns weights @ X[rows] with shape (column_count,). The sums are compensated, so they do not
// suffer from cancellation.
py::array_t<double> compute_weighted_sum(py::handle spec, py::handle rows, py::handle weights,
                                         int thread_count) {
  Reader reader;
  const Input input = reader.read_input(spec);
  CpuBackend::check_input(input);
  const Indices row_indices = reader.read_indices(rows, input.row_count);
  const auto row_weights = reader.read_array<double>(weights);
  require_equal(row_weights.size(), row_indices.size(), "number of weights");
  // The chunks depend only on the input, so the result does not depend on the thread count.
  constexpr size_t kMaxChunkCount = 32;
  constexpr size_t kMinChunkRows = 4096;
  const int chunk_count =
      input.is_sparse()
          ? 1
          : int(std::clamp<size_t>(row_indices.size() / kMinChunkRows, 1, kMaxChunkCount));
  std::vector<std::vector<CompensatedSum>> chunks(chunk_count,
                                                  std::vector<CompensatedSum>(input.column_count));
  run_without_gil(thread_count, [&](ThreadPool& pool) {
    pool.run_tasks(chunk_count, [&](int c) {
      const size_t end = row_indices.size() * (c + 1) / chunk_count;
      for (size_t i = row_indices.size() * c / chunk_count; i < end; ++i) {
        input.for_each_value(row_indices[i], [&](int column, double x) {
          chunks[c][column].add(row_weights[i], x);
        });
      }
    });
  });
  std::vector<CompensatedSum>& sums = chunks[0];
  for (int c = 1; c < chunk_count; ++c) {
    for (int column = 0; column < input.column_count; ++column) sums[column].add(chunks[c][column]);
  }
  py::array_t<double> result(input.column_count);
  std::ranges::transform(sums, result.mutable_data(), &CompensatedSum::value);
  return result;
}

// Fits a sigmoid to each list scores[start[p]:start[p + 1]]. Returns their parameters a and b, with
// shape (len(start) - 1, 2).
py::array_t<double> fit_sigmoids(py::handle scores, py::handle is_positive, py::handle counts,
                                 py::handle start, int thread_count) {
  Reader reader;
  const auto values = reader.read_array<double>(scores);
  const auto labels = reader.read_array<bool>(is_positive);
  const auto row_counts = reader.read_array<double>(counts);
  const int list_count = int(py::len(start)) - 1;
  const auto offsets = reader.read_offsets(
      start, list_count, std::min({values.size(), labels.size(), row_counts.size()}));
  std::vector<Sigmoid> sigmoids(list_count);
  run_without_gil(thread_count, [&](ThreadPool& pool) {
    pool.parallel_for(
        list_count, 300.0 * values.size() / list_count, [&](int64_t begin, int64_t end) {
          for (int64_t p = begin; p < end; ++p) {
            const size_t length = offsets[p + 1] - offsets[p];
            sigmoids[p] =
                fit_sigmoid(values.subspan(offsets[p], length), labels.subspan(offsets[p], length),
                            row_counts.subspan(offsets[p], length));
          }
        });
  });
  return py::array_t<double>({list_count, 2}, &sigmoids.front().a);
}

// Converts `pairwise` (row_count, pair_count) to class probabilities (row_count, class_count).
py::array_t<double> couple_rows(py::handle pairwise, int class_count, int thread_count) {
  Reader reader;
  const auto values = reader.read_array<double>(pairwise);
  const int64_t row_count = py::len(pairwise);
  const int64_t pair_count = int64_t{class_count} * (class_count - 1) / 2;
  require(class_count > 1, "number of classes: it must be at least 2");
  require_equal(values.size(), row_count * pair_count, "size of pairwise");
  py::array_t<double> result({row_count, int64_t{class_count}});
  double* out = result.mutable_data();
  run_without_gil(thread_count, [&](ThreadPool& pool) {
    pool.parallel_for(row_count, 40.0 * pair_count, [&](int64_t begin, int64_t end) {
      couple_pairwise_probabilities(values.subspan(begin * pair_count, (end - begin) * pair_count),
                                    class_count, out + begin * class_count);
    });
  });
  return result;
}

// Converts decision values (row_count, output_count) to class scores (row_count, class_count).
// `children` is empty for one-vs-one, and has shape (class_count - 1, 2) for a tree.
py::array_t<double> compute_class_scores(py::handle decision_values, int class_count,
                                         py::handle children, double tree_margin) {
  Reader reader;
  const auto values = reader.read_array<double>(decision_values);
  const auto links = reader.read_array<int>(children);
  const int node_count = class_count - 1;
  const auto is_valid = [&](int child) { return -class_count <= child && child < node_count; };
  require(class_count > 1, "number of classes: it must be at least 2");
  require(std::ranges::all_of(links, is_valid), "tree: a child is out of range");
  if (!links.empty()) require_equal(links.size(), 2 * node_count, "size of children");
  const int64_t row_count = py::len(decision_values);
  const int64_t output_count = links.empty() ? int64_t{class_count} * node_count / 2 : node_count;
  require_equal(values.size(), row_count * output_count, "number of decision values");
  py::array_t<double> result({row_count, int64_t{class_count}});
  double* out = result.mutable_data();
  run_without_gil(1, [&](ThreadPool&) {
    const auto* tree = reinterpret_cast<const TreeNode*>(links.data());
    std::vector<double> scratch(class_count);
    for (int64_t row = 0; row < row_count; ++row, out += class_count) {
      const double* row_values = values.data() + row * output_count;
      if (links.empty()) {
        score_one_vs_one(row_values, class_count, scratch.data(), out);
      } else {
        score_tree(row_values, tree, node_count, tree_margin, scratch.data(), out);
      }
    }
  });
  return result;
}

py::array_t<float> compute_level_channels(const std::string& isa, py::handle spec,
                                          py::handle pair) {
  Reader reader;
  const Hog hog = read_hog(spec);
  return to_array(
      cpu::compute_channels(CpuBackend::get_device(isa), hog, read_level(reader, hog, pair)));
}

py::array_t<uint8_t> resize_image(const std::string& isa, py::handle image, int width, int height) {
  Reader reader;
  const GreyImage source = read_grey(reader, image);
  const Size size = to_image_size(width, height, 1);
  require(source.size.width < int64_t{2} * width,
          "new width: it must exceed half the width of the image");
  py::array_t<uint8_t> result({height, width});
  uint8_t* out = result.mutable_data();
  run_without_gil(
      1, [&](ThreadPool&) { cpu::resize_image(CpuBackend::get_device(isa), source, size, out); });
  return result;
}

// Non-maximum suppression. Returns whether each of `corners` (n, 4, 2) is near an earlier quad with
// the same entry in `group_ids` (n,). Only the first `max_suppressor_count` quads can suppress
// others.
py::array_t<bool> find_nms_suppressed(py::handle corners, py::handle group_ids, double max_distance,
                                      double max_width_ratio, size_t max_suppressor_count) {
  Reader reader;
  const auto quads = read_records<Quad>(reader, corners);
  const auto groups = reader.read_array<double>(group_ids);
  require_equal(groups.size(), quads.size(), "number of groups");
  const std::vector<QuadPose> placements(quads.begin(), quads.end());
  py::array_t<bool> result(quads.size());
  bool* out = result.mutable_data();
  for (size_t q = 0; q < placements.size(); ++q) {
    out[q] = false;
    for (size_t e = 0; e < std::min(q, max_suppressor_count) && !out[q]; ++e) {
      out[q] = groups[e] == groups[q] &&
               placements[e].is_near(placements[q], max_distance, max_width_ratio);
    }
  }
  return result;
}

// Maps points of the unit square into each of `corners` (n, 4, 2). `unit_points` has shape
// (point_count, 2) if the quads share them, and otherwise (n, point_count, 2). The result has
// shape (n, point_count, 2).
py::array_t<double> project_points(py::handle corners, py::handle unit_points,
                                   int64_t point_count) {
  Reader reader;
  const auto quads = read_records<Quad>(reader, corners);
  const auto points = read_records<Point>(reader, unit_points);
  const bool is_shared = int64_t(points.size()) == point_count;
  if (!is_shared) require_equal(points.size(), point_count * quads.size(), "number of points");
  py::array_t<double> result({int64_t(quads.size()), point_count, int64_t{2}});
  Point* out = reinterpret_cast<Point*>(result.mutable_data());
  for (size_t q = 0; q < quads.size(); ++q) {
    out = std::ranges::transform(points.subspan(is_shared ? 0 : q * point_count, point_count), out,
                                 Projection(quads[q]))
              .out;
  }
  return result;
}

py::array_t<bool> find_plausible_quads(py::handle corners) {
  Reader reader;
  const auto quads = read_records<Quad>(reader, corners);
  py::array_t<bool> result(quads.size());
  std::ranges::transform(quads, result.mutable_data(), is_plausible);
  return result;
}

// Applies one stage of the alignment cascade to `corners` (n, 4, 2), given its features `rows` (n,
// feature_count). Returns the updated corners.
py::array_t<double> apply_alignment_stage(py::handle corners, py::handle rows, py::handle weights) {
  Reader reader;
  const auto quads = read_records<Quad>(reader, corners);
  const auto features = reader.read_array<float>(rows);
  const auto [row_count, feature_count] = rows.attr("shape").cast<std::pair<size_t, size_t>>();
  require_equal(row_count, quads.size(), "number of feature rows");
  require_equal(features.size(), row_count * feature_count, "number of features");
  const float* stage_weights = read_weights(reader, weights, feature_count, kQuadCoordinateCount);
  return write_quads(row_count, [&](int64_t q) {
    return apply_regression_step(quads[q], features.subspan(q * feature_count, feature_count),
                                 stage_weights);
  });
}

void bind_enums(py::module_& module) {
  py::enum_<KernelType>(module, "KernelType")
      .value("linear", KernelType::Linear)
      .value("poly", KernelType::Polynomial)
      .value("rbf", KernelType::Rbf)
      .value("sigmoid", KernelType::Sigmoid)
      .value("precomputed", KernelType::Precomputed)
      .value("laplacian", KernelType::Laplacian)
      .value("chi2", KernelType::ChiSquare)
      .value("intersection", KernelType::Intersection)
      .value("tanimoto", KernelType::Tanimoto)
      .value("cosine", KernelType::Cosine);
  py::enum_<BoundType>(module, "BoundType")
      .value("POSITIVE", BoundType::Positive)
      .value("NEGATIVE", BoundType::Negative)
      .value("EITHER", BoundType::Either);
  py::enum_<Status>(module, "Status")
      .value("CONVERGED", Status::Converged)
      .value("STEP_LIMIT", Status::StepLimit)
      .value("IMPRECISE", Status::Imprecise);
  py::enum_<MulticlassRule>(module, "MulticlassRule")
      .value("ONE_VS_ONE", MulticlassRule::OneVsOne)
      .value("ONE_VS_REST", MulticlassRule::OneVsRest)
      .value("TREE", MulticlassRule::Tree);
  module.attr("NEEDS_FLOAT64") = kNeedsFloat64;
  module.attr("NEEDS_ALL_NODES") = kNeedsAllNodes;
}

void bind_cost_model(py::module_& module) {
  py::class_<CostModel>(module, "CostModel")
      .def(py::init())
      .def_readwrite("cpu_cycles_per_second", &CostModel::cpu_cycles_per_second)
      .def_readwrite("cpu_multiply_adds_per_second", &CostModel::cpu_multiply_adds_per_second)
      .def_readwrite("cpu_cached_values_per_second", &CostModel::cpu_cached_values_per_second)
      .def_readwrite("cpu_step_seconds", &CostModel::cpu_step_seconds)
      .def_readwrite("gpu_multiply_adds_per_second", &CostModel::gpu_multiply_adds_per_second)
      .def_readwrite("gpu_cached_values_per_second", &CostModel::gpu_cached_values_per_second)
      .def_readwrite("gpu_step_seconds", &CostModel::gpu_step_seconds)
      .def_readwrite("gpu_iteration_seconds", &CostModel::gpu_iteration_seconds)
      .def_readwrite("gpu_combine_seconds", &CostModel::gpu_combine_seconds)
      .def_readwrite("gpu_call_seconds", &CostModel::gpu_call_seconds)
      .def_readwrite("gpu_start_seconds", &CostModel::gpu_start_seconds)
      .def_readwrite("gpu_multiprocessor_count", &CostModel::gpu_multiprocessor_count)
      .def_readwrite("transfer_bytes_per_second", &CostModel::transfer_bytes_per_second)
      .def_readwrite("kernel_function_multiply_adds", &CostModel::kernel_function_multiply_adds)
      .def_readwrite("cpu_sparse_entry_multiply_adds", &CostModel::cpu_sparse_entry_multiply_adds)
      .def_readwrite("gpu_sparse_entry_multiply_adds", &CostModel::gpu_sparse_entry_multiply_adds)
      .def("get_cpu_value_seconds", &CostModel::get_cpu_value_seconds)
      .def("get_gpu_value_seconds", &CostModel::get_gpu_value_seconds);
}

}  // namespace

void bind_formats(py::module_& module);
void bind_linear(py::module_& module);

PYBIND11_MODULE(_cpu, module) {
  bind_engine<CpuBackend>(module);
  bind_formats(module);
  bind_linear(module);
  bind_enums(module);
  bind_cost_model(module);
  module.def("get_instruction_sets", &list_instruction_sets);
  module.def("compute_kernel_values", &compute_kernel_matrix);
  module.def("compute_kernel_diagonal", &compute_kernel_diagonal);
  module.def("take_rows", &take_rows);
  module.def("build_tree", &build_tree_children);
  module.def("compute_variance", &compute_row_variance);
  module.def("compute_weighted_sum", &compute_weighted_sum);
  module.def("compute_class_scores", &compute_class_scores);
  module.def("fit_sigmoids", &fit_sigmoids);
  module.def("compute_channels", &compute_level_channels);
  module.def("resize_image", &resize_image);
  module.def("find_plausible_quads", &find_plausible_quads);
  module.def("apply_regression_step", &apply_alignment_stage);
  module.def("find_nms_suppressed", &find_nms_suppressed);
  module.def("project_points", &project_points);
  module.def("couple_pairwise_probabilities", &couple_rows);
}

}  // namespace cusvm::bindings
