// The encoded rows of core/matrix.hpp, in GPU memory.
#pragma once

#include "core/matrix.hpp"
#include "cuda/memory.cuh"
#include "cuda/thread_tile.cuh"

namespace cusvm::cuda {

// The sparse product has a fixed cost per tile, and one entry costs as much as tens of dense
// columns. It is therefore faster only if there are many columns with few non-zeros.
inline constexpr SparsityThresholds kSparsity{0.02, 512};

// A layout, with device copies of the arrays that the GPU needs to encode dense rows.
struct DeviceLayout {
  explicit DeviceLayout(const Layout& layout) : host(layout) {}

  const Layout& host;
  const DeviceBuffer<int> source_columns{
      host.dense_columns};  // the input column of each dense column
  const DeviceBuffer<double> shift{host.sparse_columns.empty() ? host.shift
                                                               : std::span<const double>()};
};

struct ReferenceEncoding {
  Layout layout;
  std::vector<Norm> norms;
};

template <class T>
class DeviceMatrix {
 public:
  // Replaces the contents. Dense rows with a dense layout are encoded on the GPU, and only such
  // rows may be in GPU memory already. Throws NonFiniteError.
  void encode(const RowSelection& rows, const DeviceLayout& layout, const Kernel& kernel,
              ThreadPool& pool);

  // Encodes the reference rows, against which all kernel values are computed.
  ReferenceEncoding encode_reference(const RowSelection& rows, const Kernel& kernel,
                                     SparsityThresholds sparsity, ThreadPool& pool);

  DeviceView<T> view() const {
    return {{dense_.data(), width_, entries_.size() ? entry_start_.data() : nullptr,
             entries_.data(), bias_.data(), uses_direct_sum_},
            scale_.data()};
  }

  double entries_per_row() const {
    return double(entries_.size()) / std::max<size_t>(bias_.size(), 1);
  }

  // The factor by which the rounding error of these rows' kernel values exceeds the estimate of
  // core/rounding.hpp. It is above 1 for tensor-core products.
  double rounding_error_factor() const { return scale_.size() ? kTensorCoreErrorFactor : 1; }

 private:
  static constexpr double kTensorCoreErrorFactor = 2;

  // Uploads rows that the host has encoded.
  void assign(const Matrix<T>& matrix, const Kernel& kernel, ThreadPool& pool);
  // If `layout` is null, the columns are copied unchanged and the sparse norms are kept.
  void encode_dense(const RowSelection& rows, const DeviceLayout* layout, KernelType kernel_type,
                    ThreadPool& pool);
  void compute_biases_and_scales(const Kernel& kernel, bool uses_direct_sum);

  int width_ = 0;
  bool uses_direct_sum_ = false;
  DeviceBuffer<T> dense_, bias_;
  DeviceBuffer<float> scale_;
  DeviceBuffer<int64_t> entry_start_;
  DeviceBuffer<Entry<T>> entries_;
  DeviceBuffer<Norm> norms_;
};

}  // namespace cusvm::cuda
