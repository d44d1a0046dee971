#include "cpu/int8_prefilter.hpp"

namespace cusvm::cpu {
namespace {

constexpr int kMaxColumnCount = 1 << 16;  // keeps a row's dot product within 32 bits
// The error bound in standard deviations. Even if the deviations attain their bounds, only one
// error in millions exceeds it, and on real data those bounds are several times too large.
constexpr double kDeviationFactor = 5;
// Up to this standard deviation of its argument, the exponential is nearly linear.
constexpr double kMaxExponentDeviation = 0.02;

}  // namespace

void QuantizedRows::quantize(const Matrix<float>& matrix, bool for_panels, const Int8Ops& ops,
                             ThreadPool& pool) {
  width = ceil_div(matrix.width, sizeof(int32_t));
  words.resize(size_t(matrix.row_count) * width);
  row_info.resize(matrix.row_count);
  pool.parallel_for(matrix.row_count, matrix.width, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      words[(i + 1) * width - 1] = 0;
      row_info[i] = ops.quantize_row(&matrix.dense[i * matrix.width], matrix.width,
                                     for_panels ? 0 : uint32_t(i + 1), for_panels,
                                     reinterpret_cast<uint8_t*>(&words[i * width]));
    }
  });
}

double Int8Prefilter::estimate_cost_ratio(const Schedule<float>& schedule,
                                          const InstructionSet& instructions) {
  const Matrix<float>& matrix = schedule.matrix;
  if (!instructions.int8_ops || schedule.kernel.type != KernelType::Rbf || matrix.uses_direct_sum ||
      matrix.width > kMaxColumnCount || schedule.vectors.empty()) {
    return 1;
  }
  // In multiply-adds of a dense column: the cost of adding a kernel value to one binary SVM, and
  // the prefilter's overhead per kernel value.
  constexpr double kTermCost = 2;
  constexpr double kPrefilterCost = 6;
  const Ops<float>& ops = instructions.float32_ops;
  const double float32_cost =
      2 * ops.lane_count * estimate_value_cycles(matrix, schedule.kernel, ops) +
      kTermCost * schedule.terms.size() / schedule.vectors.size();
  const double saved_cost =
      matrix.width * (1 - 1.0 / instructions.int8_ops->speedup) - kPrefilterCost;
  return 1 - saved_cost / float32_cost;
}

Int8Prefilter::Int8Prefilter(const Schedule<float>& schedule, const InstructionSet& instructions,
                             ThreadPool& pool)
    : schedule_(schedule), instructions_(instructions) {
  support_vectors_.quantize(schedule.matrix, false, *instructions.int8_ops, pool);
  std::vector<double> weights(schedule.vectors.size()), coef_sums(schedule.output_count());
  std::vector<int> chunk_counts(schedule.output_count());
  for (const Chunk& chunk : schedule.chunks) {
    for (const TermRange& range : schedule.get_term_ranges(chunk)) {
      max_chunk_count_ = std::max(max_chunk_count_, ++chunk_counts[range.output]);
      for (int t = range.first_term; t < range.end_term; ++t) {
        const double abs_coef = std::abs(schedule.terms[t].coef);
        double& weight = weights[chunk.first_vector + schedule.terms[t].vector_index];
        weight = std::max(weight, abs_coef);
        coef_sums[range.output] += abs_coef;
      }
    }
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    const double scale = support_vectors_.row_info[schedule.vectors[i]].scale;
    max_scale_ = std::max(max_scale_, scale);
    weight_scale_ = std::max(weight_scale_, weights[i] *= scale);
  }
  constexpr double kMinWeight = 1e-6;  // keeps products with kernel values from being subnormal
  for (double weight : weights) weights_.push_back(maximum(weight / weight_scale_, kMinWeight));
  // |w|^2 = sum_j beta_j f(z_j), and no support vector of a classifier lies beyond the margin. The
  // sum itself bounds |w| too, as K(z, z) = 1.
  const double max_coef_sum = std::ranges::max(coef_sums);
  max_weight_norm_ = std::min(std::sqrt(max_coef_sum), max_coef_sum);
}

double Int8Prefilter::compute_error_bound(const QuantizationInfo& row,
                                          const ErrorSums& error_sums) const {
  const double gamma = schedule_.kernel.gamma, scale = row.scale;
  // The standard deviation of 2 gamma (x + d).e_j, per unit of support vector j's scale.
  const double unit_deviation = gamma * scale * std::sqrt(double(row.square_sum));
  const double exponent_deviation = unit_deviation * max_scale_;
  if (!(exponent_deviation < kMaxExponentDeviation)) return INFINITY;
  const double vector_deviation =
      unit_deviation * weight_scale_ *
      std::sqrt(std::min(error_sums.total, max_chunk_count_ * error_sums.max_per_chunk));
  // All the terms share d, so its errors may add up. But the gradient of f is at most
  // sqrt(2 gamma) |w|, and its curvature at most sqrt(12) gamma |w|.
  const double row_deviation = scale / 2 * std::sqrt(2 * gamma) * max_weight_norm_;
  const double curvature_bias =
      std::sqrt(3.0) * gamma * max_weight_norm_ * scale * scale * row.squared_error;
  // The exponential's mean exceeds 1 by half the variance of its argument.
  const double mean_bias =
      vector_deviation * exponent_deviation / 2 * std::sqrt(double(weights_.size()));
  return minimum<double>(
      kDeviationFactor * std::hypot(vector_deviation, row_deviation) + curvature_bias + mean_bias,
      INFINITY);
}

Int8Panel::Int8Panel(const Int8Prefilter& prefilter)
    : prefilter_(prefilter),
      ops_(prefilter.instructions_.float32_ops),
      int8_ops_(*prefilter.instructions_.int8_ops),
      sparse_panel_(ops_, prefilter.schedule_.kernel),
      words_(size_t(sparse_panel_.capacity()) * prefilter.support_vectors_.width),
      scales_(sparse_panel_.capacity()),
      square_sums_(sparse_panel_.capacity()),
      tile_(kTileRows * sparse_panel_.capacity()) {}

void Int8Panel::quantize_rows(Matrix<float>& matrix) {
  ThreadPool serial_pool(1);
  quantized_.quantize(matrix, true, int8_ops_, serial_pool);
  error_sums_.assign(matrix.row_count, {});
  for (int i = 0; i < matrix.row_count; ++i) {
    const QuantizationInfo& row = quantized_.row_info[i];
    const Norm norm{double(row.scale) * row.scale * row.square_sum, matrix.norms[i].sparse};
    matrix.bias[i] = compute_bias<float>(prefilter_.schedule_.kernel, false, norm);
  }
}

void Int8Panel::pack(const Matrix<float>& matrix, Indices rows) {
  rows_ = rows;
  sparse_panel_.pack_sparse_and_bias(matrix, rows);
  pack_rows(ops_, int8_ops_.interleave, quantized_.words.data(), quantized_.width, rows,
            words_.data());
  std::ranges::fill(scales_, 0);
  for (size_t lane = 0; lane < rows.size(); ++lane)
    scales_[lane] = quantized_.row_info[rows[lane]].scale;
}

const float* Int8Panel::compute_tile(const Chunk& chunk) {
  const Indices vector_indices =
      slice(prefilter_.schedule_.vectors, chunk.first_vector, chunk.vector_count);
  const QuantizedRows& quantized = prefilter_.support_vectors_;
  int8_ops_.compute_tile(words_.data(), scales_.data(), sparse_panel_.vector_count(),
                         {quantized.words.data(), quantized.width, quantized.row_info.data()},
                         vector_indices.data(), chunk.vector_count, tile_.data());
  sparse_panel_.finish(prefilter_.schedule_.matrix, vector_indices, tile_.data(),
                       sparse_panel_.lane_count());
  int8_ops_.sum_weighted_squares(tile_.data(), chunk.vector_count, sparse_panel_.vector_count(),
                                 &prefilter_.weights_[chunk.first_vector], square_sums_.data());
  for (size_t lane = 0; lane < rows_.size(); ++lane) {
    ErrorSums& error_sums = error_sums_[rows_[lane]];
    error_sums.total += square_sums_[lane];
    error_sums.max_per_chunk = std::max<double>(error_sums.max_per_chunk, square_sums_[lane]);
  }
  return tile_.data();
}

}  // namespace cusvm::cpu
