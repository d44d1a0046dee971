// The constants of the cost model. engine/devices/_cost_model.py converts them to the time
// estimates that device="auto" compares, and the GPU solver uses them to choose its number of
// working sets.
//
// The decisions depend on counted work and not on timing, so they are reproducible. `make
// gpu-check` prints measured values next to these constants.
#pragma once

namespace cusvm {

struct CostModel {
  // Rates of one CPU core.
  // This is below the clock rate, because the counted cycles omit memory stalls.
  double cpu_cycles_per_second = 1.5e9;
  double cpu_multiply_adds_per_second = 5e10;
  double cpu_cached_values_per_second = 5e9;
  double cpu_step_seconds = 0.45e-6;

  // Rates of a data-centre GPU, measured on an H100.
  double gpu_multiply_adds_per_second = 9e12;
  double gpu_cached_values_per_second = 4e11;
  double gpu_step_seconds = 0.75e-6;
  double gpu_iteration_seconds = 43e-6;  // the launches of one outer iteration
  double gpu_combine_seconds = 33e-6;    // the extra launches for several working sets
  double gpu_call_seconds = 1e-3;        // a first call: its allocations, uploads and verification
  double gpu_start_seconds = 0.5;        // creating the CUDA context, once per process
  double gpu_multiprocessor_count = 132;
  double transfer_bytes_per_second = 8e9;  // including the copy to pinned memory

  // The cost of evaluating the kernel function, in multiply-adds.
  double kernel_function_multiply_adds = 12;
  // The cost of one entry of a sparse row, in multiply-adds.
  double cpu_sparse_entry_multiply_adds = 2;
  double gpu_sparse_entry_multiply_adds = 6;

  // Return the time of one kernel value, for rows with `width` dense columns and `entry_count`
  // sparse entries.
  constexpr double get_cpu_value_seconds(double width, double entry_count) const {
    return (width + cpu_sparse_entry_multiply_adds * entry_count + kernel_function_multiply_adds) /
           cpu_multiply_adds_per_second;
  }
  constexpr double get_gpu_value_seconds(double width, double entry_count) const {
    constexpr double kTensorCoreSpeedup = 2.5;
    const double dense_cost = width < kMinTensorCoreColumns ? width : width / kTensorCoreSpeedup;
    return (dense_cost + gpu_sparse_entry_multiply_adds * entry_count +
            kernel_function_multiply_adds) /
           gpu_multiply_adds_per_second;
  }

  // With fewer columns, splitting the values into float16 parts and evaluating the kernel function
  // take longer than the product, so the tensor cores are not used.
  static constexpr int kMinTensorCoreColumns = 96;
};

inline constexpr CostModel kCostModel;

}  // namespace cusvm
