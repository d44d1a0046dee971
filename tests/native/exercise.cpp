// Runs every branch of the engine on one device with small problems. It serves the sanitizers,
// which cannot run inside Python, and the tests on other platforms. Usage: exercise cpu|cuda. It
// fails if a solution is not optimal. CUSVM_CPU_ONLY omits the emulator, which requires Linux.
#include <cstdio>
#include <random>
#include <string>

#include "cpu/predictor.hpp"
#include "vision/cpu.hpp"

#ifdef CUSVM_CPU_ONLY
void emulator_register_memory(const void*, size_t, int) {}
#else
#include "cuda/predictor.hpp"
#include "state.hpp"
#include "vision/cuda.hpp"
#endif

using namespace cusvm;

namespace {

constexpr int kClassCount = 3;
constexpr int kRowsPerClass = 90;
constexpr int kRowCount = kClassCount * kRowsPerClass;
constexpr double kTolerance = 1e-2;

void expect(bool condition, const char* description) {
  if (condition) return;
  std::fprintf(stderr, "failed: %s\n", description);
  std::exit(1);
}

// Three overlapping Gaussian blobs in the first max(column_count / 6, 18) columns. The other
// columns are almost all zero.
struct Dataset {
  int column_count;
  std::vector<float> x;
  std::vector<int> rows = std::vector<int>(kRowCount),
                   groups{0, kRowsPerClass, 2 * kRowsPerClass, kRowCount};
  std::vector<double> zeros = std::vector<double>(kRowCount),
                      ones = std::vector<double>(kRowCount, 1);
  Kernel kernel{KernelType::Rbf, 0.02, 0, 0};

  explicit Dataset(int column_count) : column_count(column_count), x(kRowCount * column_count) {
    std::minstd_rand rng(1);
    std::normal_distribution<float> normal;
    std::iota(rows.begin(), rows.end(), 0);
    for (int i = 0; i < kRowCount; ++i) {
      for (int c = 0; c < column_count; ++c) {
        const float noise =
            c < std::max(column_count / 6, 18) || rng() % 500 == 0 ? normal(rng) : 0;
        x[i * column_count + c] = noise + 4 * (c == i / kRowsPerClass);
      }
    }
  }

  Input input(bool is_on_device = false) const {
    return {x.data(), false, kRowCount, column_count, nullptr, nullptr, is_on_device};
  }

  double compute_kernel(int a, int b) const {
    double squared_distance = 0;
    for (int c = 0; c < column_count; ++c) {
      squared_distance += std::pow(x[a * column_count + c] - x[b * column_count + c], 2);
    }
    return std::exp(-kernel.gamma * squared_distance);
  }

  double compute_score(const Solution& solution, int row) const {
    double total = 0;
    for (const auto [other, beta] : solution.dual_coefs) total += beta * compute_kernel(row, other);
    return total;
  }

  // Returns one problem for each node of the tree (0, (1, 2)).
  Batch make_batch(bool uses_nu, bool is_on_device) const {
    Batch batch{input(is_on_device),  kernel,  rows, zeros, ones, groups,
                uses_nu ? 0.0 : -1.0, uses_nu, {}};
    for (int first : {0, kRowsPerClass}) {
      Problem& problem = batch.problems.emplace_back();
      problem.tolerance = kTolerance;
      problem.spans = {{first, first + kRowsPerClass, BoundType::Positive},
                       {first + kRowsPerClass, kRowCount, BoundType::Negative}};
      for (int i = 0; uses_nu && i < 10; ++i) {
        problem.initial_coefs.insert(problem.initial_coefs.end(),
                                     {{first + i, 1}, {first + kRowsPerClass + i, -1}});
      }
    }
    return batch;
  }
};

void expect_optimal(const Dataset& data, const Batch& batch, const Problem& problem,
                    const Solution& solution) {
  Problem solved = problem;
  solved.initial_coefs = solution.dual_coefs;
  const Variables variables(batch, solved);
  GradientBounds bounds[2];
  for (int i = 0; i < variables.size(); ++i) {
    const double f = data.compute_score(solution, variables.row[i]);
    bounds[i >= variables.second_constraint_start].include(
        f + get_up_offset<double>(variables.beta[i], variables.upper[i], batch.epsilon),
        f + get_low_offset<double>(variables.beta[i], variables.lower[i], batch.epsilon));
  }
  expect(bounds[0].gap() < kTolerance && bounds[1].gap() < kTolerance, "the gap is below tol");
  expect(std::abs(std::accumulate(variables.beta.begin(), variables.beta.end(), 0.0)) < 1e-9,
         "beta sums to zero");
}

template <class Predictor, class Device>
void expect_predictions(const Dataset& data, const std::vector<Solution>& nodes,
                        bool is_precomputed, const Device& device, ThreadPool& pool) {
  std::vector<int64_t> start{0};
  std::vector<int> vectors;
  std::vector<double> coef, intercept;
  for (const Solution& node : nodes) {
    // Rows with a zero coefficient are included, so that a node range has several chunks.
    vectors.insert(vectors.end(), data.rows.begin(), data.rows.end());
    coef.resize(vectors.size());
    for (const auto [row, beta] : node.dual_coefs) coef[start.back() + row] = beta;
    start.push_back(int64_t(coef.size()));
    intercept.push_back(-node.rho[0]);
  }
  const TreeNode tree[] = {{~0, 1}, {~1, ~2}};
  Model model{data.kernel, data.input(),         {},          start, vectors, coef,
              intercept,   MulticlassRule::Tree, kClassCount, tree};
  Input input = data.input();
  std::vector<double> gram;
  if (is_precomputed) {
    for (int i = 0; i < kRowCount * kRowCount; ++i) {
      gram.push_back(data.compute_kernel(i / kRowCount, i % kRowCount));
    }
    input = {gram.data(), true, kRowCount, kRowCount};
    model.kernel.type = KernelType::Precomputed;
    model.vectors = {nullptr, true, 0, kRowCount};
    model.support = data.rows;
  }
  const Predictor predictor(model, device, pool);
  std::vector<double> values(2 * kRowCount);
  std::vector<int> labels(kRowCount);
  predictor.predict(input, {values.data(), nullptr}, pool);
  predictor.predict(input, {nullptr, labels.data()}, pool);
  for (int i = 0; i < kRowCount; ++i) {
    for (int o = 0; o < 2; ++o) {
      expect(std::abs(values[2 * i + o] - data.compute_score(nodes[o], i) - intercept[o]) < 1e-4,
             "the decision values match the reference");
    }
    expect(labels[i] == (values[2 * i] > 0       ? 0
                         : values[2 * i + 1] > 0 ? 1
                                                 : 2),
           "the labels follow the signs of the decision values");
  }
}

template <class T, template <class> class Predictor, class Device>
void exercise_solver(const Device& device, int column_count, bool uses_nu, int working_set_size,
                     size_t cache_bytes, bool is_on_device) {
  const Dataset data(column_count);
  Batch batch = data.make_batch(uses_nu, is_on_device);
  emulator_register_memory(data.x.data(), data.x.size() * sizeof(float), is_on_device ? 0 : -1);
  std::vector<Solution> solutions(2);
  const Settings settings{-1, true, cache_bytes, working_set_size};
  Task tasks[] = {{batch.problems[0], {&solutions[0], 1}, 0, settings},
                  {batch.problems[1], {&solutions[1], 1}, 1, settings}};
  ThreadPool pool(3);
  device.template solve<T>(batch, tasks, settings, pool);
  emulator_register_memory(data.x.data(), 0, -1);
  for (int p = 0; p < 2; ++p) expect_optimal(data, batch, batch.problems[p], solutions[p]);
  expect_predictions<Predictor<T>>(data, solutions, uses_nu, device, pool);
}

// A horizontal ramp has all its gradients in the first orientation bin.
template <class ImageBatch, class Device>
void exercise_vision(const Device& device) {
  const Size size{45, 27}, window{22, 13};
  Hog hog{kScanBinCount, 4, false, 1, 0, 1e-6f};
  hog.set_directions();
  std::vector<uint8_t> ramp(size.area()), colour(3 * size.to_cells(4).area(), 9);
  for (size_t i = 0; i < ramp.size(); ++i) ramp[i] = uint8_t(5 * (i % size.width));
  const ImageBatch gallery(device, {{{ramp.data(), size}}, {0, 1}});
  const Quad oversized_quad{{{-4, -9}, {50, -9}, {50, 40}, {-4, 40}}};
  const Window windows[] = {gallery.pyramids().make_window(0, oversized_quad, false, window)};
  std::vector<float> features(window.to_cells(4).area() * kScanBinCount);
  ThreadPool pool(1);
  gallery.compute_hog(hog, windows, window, features.data(), pool);
  expect(features[7 * kScanBinCount] > 0.9 && features[7 * kScanBinCount + 2] == 0,
         "the HOG features are in the first bin");

  const std::vector<float> weights(6 * kScanChannelCount, 1);
  const PyramidLevel levels[] = {{{ramp.data(), size}, colour.data()}};
  const ScanFilter filters[] = {{weights.data(), {3, 2}, 0}};
  expect(!scan_levels(device, hog, levels, filters, 6).empty(), "the scan finds a peak");
}

template <template <class> class Predictor, class ImageBatch, class Device>
void exercise_all(const Device& device, bool supports_device_input) {
  exercise_vision<ImageBatch>(device);
  exercise_solver<float, Predictor>(device, 18, false, 64, 0, supports_device_input);
  exercise_solver<float, Predictor>(device, 18, true, 192, 0, false);
  // 630 columns use the tensor cores and have a sparse part.
  exercise_solver<float, Predictor>(device, 630, false, 288, 0, false);
  // 48 columns use the kernel cache.
  exercise_solver<double, Predictor>(device, 48, false, 32, 150 << 10, false);
}

}  // namespace

int main(int argument_count, char** arguments) {
  expect(argument_count == 2, "usage: exercise cpu|cuda");
#ifndef CUSVM_CPU_ONLY
  if (arguments[1] == std::string("cuda")) {
    exercise_all<cuda::Predictor, cuda::ImageBatch>(cuda::Device{cuda::open_device(0)}, true);
    return 0;
  }
#endif
  expect(arguments[1] == std::string("cpu"), "this build supports the requested device");
  for (const cpu::InstructionSet* set : cpu::get_instruction_sets()) {
    exercise_all<cpu::Predictor, cpu::ImageBatch>(cpu::Device{*set}, false);
    std::puts(set->name);
  }
}
