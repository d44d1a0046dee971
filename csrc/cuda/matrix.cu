#include "core/cost_model.hpp"
#include "cuda/matrix.cuh"
#include "cuda/reduce.cuh"
#include "cuda/tensor_core_product.cuh"

namespace cusvm::cuda {
namespace {

// Host rows are uploaded in chunks of this size, so that the GPU never holds two copies of the
// data.
constexpr size_t kUploadBytes = size_t{32} << 20;

struct ColumnMapping {
  int input_count;
  int used_count;
  int padded_count;
  // The input column of each used column, or null to copy the columns without a shift.
  const int* source_columns;
  const double* shift;
};

// One warp encodes one row. Row i is row indices[i] of `input`, or row i if `indices` is null.
// Writes `dense` [count][padded_count] and the dense part of `norms` [count], and the checksums
// unless the host has encoded the rows.
template <class T, class Source>
__global__ void encode_rows(const Source* input, const int* indices, int count,
                            ColumnMapping columns, KernelType kernel_type, T* dense, Norm* norms,
                            int* has_non_finite) {
  const int64_t i = global_thread_index() / kWarp;
  if (i >= count) return;
  const Source* x = input + (indices ? indices[i] : i) * columns.input_count;
  double scale = 1;
  if (is_normalized(kernel_type) && columns.source_columns) {
    double max_value = 0;
    for (int c = lane_index(); c < columns.input_count; c += kWarp) {
      max_value = maximum(::fabs(double(x[c])), max_value);
    }
    scale = compute_row_scale<T>(kernel_type, warp_reduce(max_value, Max{}));
  }
  double norm = 0, checksum = 0;
  for (int c = lane_index(); c < columns.padded_count; c += kWarp) {
    T value = 0;
    if (c < columns.used_count && columns.source_columns) {
      const Source raw = x[columns.source_columns[c]];
      if (!(raw - raw == 0)) atomicExch(has_non_finite, 1);
      value = T(raw * scale - columns.shift[columns.source_columns[c]]);
    } else if (c < columns.used_count) {
      value = T(x[c]);
    }
    dense[i * columns.padded_count + c] = value;
    norm += compute_norm_term(kernel_type, value);
    checksum += compute_checksum_term(c, value);
  }
  norm = warp_reduce(norm, Sum{});
  checksum = warp_reduce(checksum, Sum{});
  if (lane_index() != 0) return;
  norms[i].dense = norm;
  if (columns.source_columns) norms[i].checksum = checksum;
}

// Writes `bias` [count] and, unless it is null, `scale` [count] from `norms` [count].
template <class T>
__global__ void compute_row_parameters(Kernel kernel, bool uses_direct_sum, const Norm* norms,
                                       int count, T* bias, float* scale) {
  const int64_t i = global_thread_index();
  if (i >= count) return;
  bias[i] = compute_bias<T>(kernel, uses_direct_sum, norms[i]);
  if (scale) scale[i] = compute_split_scale(norms[i].dense);
}

size_t get_row_bytes(const Input& input) {
  return input.column_count * (input.is_float64 ? sizeof(double) : sizeof(float));
}

// Copies rows indices[0 .. count) of `input` to `out` [count][words_per_row]. One thread copies one
// 32-bit word, regardless of the element type.
__global__ void gather_rows(const uint32_t* input, const int64_t* indices, int count,
                            int64_t words_per_row, uint32_t* out) {
  if (const int64_t i = global_thread_index(); i < count * words_per_row) {
    out[i] = input[indices[i / words_per_row] * words_per_row + i % words_per_row];
  }
}

// For rows in GPU memory all columns are dense, and the shifts are computed from a sample that is
// copied to the host.
Layout plan_layout(const RowSelection& rows, const Kernel& kernel, SparsityThresholds sparsity) {
  if (!rows.input.is_on_device || kernel.type == KernelType::Precomputed) {
    return Layout::from_rows(rows, kernel, sparsity);
  }
  const DeviceBuffer<int64_t> sample(Layout::sample_rows(rows));
  const int64_t words_per_row = get_row_bytes(rows.input) / sizeof(uint32_t);
  const DeviceBuffer<uint32_t> gathered(sample.size() * words_per_row);
  launch(gather_rows, count_blocks(gathered.size()), kThreads,
         static_cast<const uint32_t*>(rows.input.values), sample.data(), int(sample.size()),
         words_per_row, gathered.data());
  const std::vector<uint32_t> values = gathered.to_host();
  const Input copy{values.data(), rows.input.is_float64, int64_t(sample.size()),
                   rows.input.column_count};
  return Layout::from_rows({copy, 0, int(sample.size())}, kernel, kAllDense);
}

// Three float16 products are faster than one float32 product only on data-centre GPUs since Ampere,
// which have compute capability 8.0, 9.0 or 10.x.
template <class T>
bool should_use_tensor_cores(const Kernel& kernel, int width, bool uses_direct_sum) {
  if (!kIsFloat32<T> || uses_direct_sum || kernel.type == KernelType::Precomputed) return false;
  if (width < CostModel::kMinTensorCoreColumns) return false;
  int major = 0, minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, stream.device));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, stream.device));
  return major == 10 || (minor == 0 && (major == 8 || major == 9));
}

}  // namespace

// The dense norms are recomputed on the GPU, so that they are bitwise equal whether the host or the
// GPU encoded the rows.
template <class T>
void DeviceMatrix<T>::assign(const Matrix<T>& matrix, const Kernel& kernel, ThreadPool& pool) {
  norms_.assign(matrix.norms, &pool);
  entries_.assign(matrix.entries, &pool);
  if (!matrix.entries.empty()) entry_start_.assign(matrix.entry_start, &pool);
  const Input encoded{matrix.dense.data(), !kIsFloat32<T>, matrix.row_count, matrix.width};
  encode_dense({encoded, 0, matrix.row_count}, nullptr, kernel.type, pool);
  compute_biases_and_scales(kernel, matrix.uses_direct_sum);
}

template <class T>
void DeviceMatrix<T>::encode(const RowSelection& rows, const DeviceLayout& layout,
                             const Kernel& kernel, ThreadPool& pool) {
  if (rows.input.is_sparse() || !layout.host.sparse_columns.empty()) {
    if (rows.input.is_on_device) {
      throw std::invalid_argument(
          "X must be in host memory, because the model was trained on sparse data; got a GPU "
          "array.");
    }
    Matrix<T> matrix;
    matrix.encode(rows, layout.host, kernel, pool);
    return assign(matrix, kernel, pool);
  }
  encode_dense(rows, &layout, kernel.type, pool);
  compute_biases_and_scales(kernel, layout.host.uses_direct_sum);
}

template <class T>
ReferenceEncoding DeviceMatrix<T>::encode_reference(const RowSelection& rows, const Kernel& kernel,
                                                    SparsityThresholds sparsity, ThreadPool& pool) {
  Layout layout = plan_layout(rows, kernel, sparsity);
  if (rows.input.is_sparse() || !layout.sparse_columns.empty()) {
    Matrix<T> matrix;
    layout = matrix.encode_reference(rows, std::move(layout), kernel, pool);
    assign(matrix, kernel, pool);
    return {std::move(layout), norms_.to_host()};
  }
  const auto encode_and_get_norms = [&] {
    const DeviceLayout uploaded{layout};
    encode_dense(rows, &uploaded, kernel.type, pool);
    return norms_.to_host();
  };
  std::vector<Norm> norms = encode_and_get_norms();
  layout.uses_direct_sum = needs_direct_sum<T>(kernel, norms);
  if (layout.remove_lossy_shifts<T>()) norms = encode_and_get_norms();
  compute_biases_and_scales(kernel, layout.uses_direct_sum);
  return {std::move(layout), std::move(norms)};
}

template <class T>
void DeviceMatrix<T>::encode_dense(const RowSelection& rows, const DeviceLayout* layout,
                                   KernelType kernel_type, ThreadPool& pool) {
  const Input& input = rows.input;
  ColumnMapping columns{input.column_count, input.column_count, 0, nullptr, nullptr};
  if (layout) {
    columns = {input.column_count, int(layout->source_columns.size()), 0,
               layout->source_columns.data(), layout->shift.data()};
    norms_.resize(rows.row_count);
    norms_.fill_bytes(0);
    entries_.resize(0);
  }
  width_ = columns.padded_count = round_up(columns.used_count, Pack<T>::kSize);
  dense_.resize(size_t(rows.row_count) * width_);
  if (width_ == 0 || rows.row_count == 0) return;
  DeviceBuffer<int> has_non_finite(1), indices;
  has_non_finite.fill_bytes(0);
  const auto encode_chunk = [&](const std::byte* values, int first, int count) {
    Input chunk = input;
    chunk.values = values;
    chunk.visit_values([&]<class Source>(const Source* source) {
      launch(encode_rows<T, Source>, count_blocks(int64_t(count) * kWarp), kThreads, source,
             indices.data(), count, columns, kernel_type, dense_.data() + size_t(first) * width_,
             norms_.data() + first, has_non_finite.data());
    });
  };
  const auto* values = static_cast<const std::byte*>(input.values);
  const size_t row_bytes = get_row_bytes(input);
  DeviceBuffer<std::byte> uploaded;
  if (input.is_on_device) {
    if (rows.indices) indices.assign(Indices(rows.indices, rows.row_count));
    encode_chunk(values + rows.first_row * row_bytes, 0, rows.row_count);
  } else {
    const int chunk_length = int(std::clamp<size_t>(kUploadBytes / row_bytes, 1, rows.row_count));
    uploaded.resize(chunk_length * row_bytes);
    for (int first = 0; first < rows.row_count; first += chunk_length) {
      const int count = std::min(chunk_length, rows.row_count - first);
      const auto get_row = [&](size_t i) { return values + rows[first + int(i)] * row_bytes; };
      upload_rows(uploaded.data(), count, row_bytes, get_row, &pool);
      encode_chunk(uploaded.data(), first, count);
    }
  }
  if (has_non_finite.to_host()[0]) throw NonFiniteError();
}

template <class T>
void DeviceMatrix<T>::compute_biases_and_scales(const Kernel& kernel, bool uses_direct_sum) {
  const int count = int(norms_.size());
  uses_direct_sum_ = uses_direct_sum;
  bias_.resize(count);
  scale_.resize(should_use_tensor_cores<T>(kernel, width_, uses_direct_sum) ? count : 0);
  if (count == 0) return;
  launch(compute_row_parameters<T>, count_blocks(count), kThreads, kernel, uses_direct_sum,
         norms_.data(), count, bias_.data(), scale_.data());
}

template class DeviceMatrix<float>;
template class DeviceMatrix<double>;

}  // namespace cusvm::cuda
