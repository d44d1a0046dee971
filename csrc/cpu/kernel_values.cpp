#include "cpu/kernel_values.hpp"

#include <numeric>

#include "cpu/panel.hpp"

namespace cusvm::cpu {
namespace {

// Each row takes part in so few products that separating its zeros would cost more than it saves.
constexpr SparsityThresholds kFewProductsSparsity{kSparsity.min_dense_fraction, 1024};

std::vector<int> make_index_range(int count) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

}  // namespace

void compute_kernel_values(const RowSelection& rows, const RowSelection& others,
                           const Kernel& kernel, const Device& device, double* out,
                           ThreadPool& pool) {
  const Ops<double>& ops = device.instructions.ops<double>();
  Matrix<double> reference;
  // The column shifts come from `rows`, because the few `others` may be outliers.
  const Layout layout = reference.encode_reference(
      others, Layout::from_rows(rows, kernel, kFewProductsSparsity), kernel, pool);
  const std::vector<int> indices = make_index_range(std::max(others.row_count, kTileRows));
  std::vector<Panel<double>> panels;
  for (int j = 0; j < others.row_count; j += panels.back().capacity()) {
    Panel<double>& panel = panels.emplace_back(ops, kernel);
    panel.pack(reference, slice(Indices(indices).first(others.row_count), j, panel.capacity()));
  }
  const auto process_range = [&](int64_t begin, int64_t end) {
    ThreadPool serial_pool(1);
    Matrix<double> tile_matrix;
    Buffer<double> tile(kTileRows * panels[0].capacity());
    for (int i = int(begin); i < end; i += kTileRows) {
      const int count = std::min<int>(kTileRows, end - i);
      tile_matrix.encode(rows.slice(i, count), layout, kernel, serial_pool);
      for (int p = 0, j = 0; j < others.row_count; j += panels[p++].capacity()) {
        const int lane_count = panels[p].lane_count();
        panels[p].compute(tile_matrix, Indices(indices).first(count), tile.data(), lane_count);
        for (int r = 0; r < count; ++r) {
          std::copy_n(&tile[r * lane_count], std::min(lane_count, others.row_count - j),
                      out + int64_t(i + r) * others.row_count + j);
        }
      }
    }
  };
  const double cycles = others.row_count * estimate_value_cycles(reference, kernel, ops);
  pool.parallel_for(rows.row_count, cycles + rows.input.values_per_row(), process_range, kTileRows);
}

void compute_kernel_diagonal(const RowSelection& rows, const Kernel& kernel, const Device& device,
                             double* out, ThreadPool& pool) {
  const Ops<double>& ops = device.instructions.ops<double>();
  const auto matrix = make_reference_matrix<double>(rows, kernel, pool);
  const std::vector<int> indices = make_index_range(rows.row_count);
  const auto process_range = [&](int64_t begin, int64_t end) {
    Panel<double> panel(ops, kernel);
    for (int64_t first = begin; first < end; first += ops.lane_count) {
      const Indices packed_rows = slice(Indices(indices).first(end), first, ops.lane_count);
      panel.pack(matrix, packed_rows);
      const double* tile = panel.compute_tile(matrix, packed_rows);
      for (size_t r = 0; r < packed_rows.size(); ++r)
        out[first + r] = tile[r * panel.lane_count() + r];
    }
  };
  pool.parallel_for(rows.row_count, ops.lane_count * estimate_value_cycles(matrix, kernel, ops),
                    process_range);
}

}  // namespace cusvm::cpu
