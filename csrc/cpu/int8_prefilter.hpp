// Approximate RBF values from 8-bit products, which decide the labels of rows far from a boundary.
//
// Quantization changes a row x to x + d, and support vector z_j to z_j + e_j in the product only.
// The computed value of a decision function f is then exactly
//
//     f(x + d) + sum_j beta_j K(x + d, z_j) (exp(2 gamma (x + d).e_j) - 1).
//
// Rounding is stochastic and unbiased, so the elements of d and e_j are independent for any data,
// even for repeated or few-valued rows. Hoeffding's inequality then bounds their sums like those of
// normal variables with a standard deviation of half the quantization scale.
#pragma once

#include "core/model.hpp"
#include "cpu/panel.hpp"

namespace cusvm::cpu {

// The dense part of a matrix, with one byte per value.
struct QuantizedRows {
  int width = 0;  // in words of four bytes
  Buffer<int32_t> words;
  std::vector<QuantizationInfo> row_info;

  // With `for_panels`, the bytes are unsigned, and all rows use the same seed, so that a row's
  // result does not depend on its batch.
  void quantize(const Matrix<float>& matrix, bool for_panels, const Int8Ops& ops, ThreadPool& pool);
};

// For one row, sums of the squared terms that scale the support vectors' quantization errors.
struct ErrorSums {
  double total = 0, max_per_chunk = 0;
};

// A classifier's quantized support vectors. Threads may share it.
class Int8Prefilter {
 public:
  // Returns the time of an 8-bit prediction relative to float32, or 1 if it is not supported.
  static double estimate_cost_ratio(const Schedule<float>& schedule,
                                    const InstructionSet& instructions);

  Int8Prefilter(const Schedule<float>& schedule, const InstructionSet& instructions,
                ThreadPool& pool);

  // Returns a bound on the error of the row's approximate decision values.
  double compute_error_bound(const QuantizationInfo& row, const ErrorSums& error_sums) const;

 private:
  friend class Int8Panel;

  const Schedule<float>& schedule_;
  const InstructionSet& instructions_;
  QuantizedRows support_vectors_;
  // For each element of schedule_.vectors: max |beta| times its quantization scale, divided by
  // weight_scale_.
  std::vector<float> weights_;
  double weight_scale_ = 0, max_scale_ = 0;
  // An upper bound on |w| of each binary SVM, in the kernel's feature space.
  double max_weight_norm_ = 0;
  int max_chunk_count_ = 0;  // the maximum number of chunks that add to one output
};

// One thread's scratch space for approximate kernel values, as Panel is for exact ones.
class Int8Panel {
 public:
  explicit Int8Panel(const Int8Prefilter& prefilter);

  // Quantizes a new range of rows, and replaces `matrix.bias` by the biases of the quantized rows.
  void quantize_rows(Matrix<float>& matrix);
  void pack(const Matrix<float>& matrix, Indices rows);
  const float* compute_tile(const Chunk& chunk);

  // Valid for the binary SVMs whose chunks have all been evaluated for `row`.
  double compute_error_bound(int row) const {
    return prefilter_.compute_error_bound(quantized_.row_info[row], error_sums_[row]);
  }

 private:
  const Int8Prefilter& prefilter_;
  const Ops<float>& ops_;
  const Int8Ops& int8_ops_;
  Panel<float> sparse_panel_;  // the biases and the sparse part, which is not quantized
  QuantizedRows quantized_;
  std::vector<ErrorSums> error_sums_;
  Indices rows_;
  Buffer<int32_t> words_;
  Buffer<float> scales_, square_sums_, tile_;
};

}  // namespace cusvm::cpu
