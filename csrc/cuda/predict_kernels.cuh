// The prediction kernels. Every term range has a separate sum, so the chunks are independent and
// run in parallel for any number of outputs and rows.
#pragma once

#include "core/model.hpp"
#include "cuda/tile.cuh"

namespace cusvm::cuda {

template <class T>
struct ScheduleView {
  Kernel kernel;
  DeviceView<T> matrix;
  const Chunk* chunks;
  const int* vectors;
  const TermRange* term_ranges;
  const Term<T>* terms;
};

// The intermediate results for a batch of rows.
template <class T>
struct RangeSums {
  T* values;  // [term range][row]
  int row_count;
  // With output_ranges, the term ranges of each output as CSR. The shape is [output + 1].
  const int* output_range_start;
  const int* output_ranges;
  const double* intercept;  // [output]

  __device__ double compute_output(int output, int row) const {
    double sum = intercept[output];
#pragma unroll 8
    for (int k = output_range_start[output]; k < output_range_start[output + 1]; ++k) {
      sum += values[int64_t(output_ranges[k]) * row_count + row];
    }
    return sum;
  }
};

// The rows that have reached a node of the tree. Null stands for all rows.
struct NodeRows {
  int* rows;
  int* count;

  __device__ int size(int row_count) const { return rows ? *count : row_count; }
  __device__ int operator[](int i) const { return rows ? rows[i] : i; }
};

// Writes the sums of the node's term ranges. blockIdx.y is a tile of the node's rows, and the
// blocks along x share the node's chunks.
template <class Product, class T>
CUSVM_TILE_KERNEL sum_term_ranges(ScheduleView<T> schedule, NodeRange node_range,
                                  DeviceView<T> input, NodeRows node_rows, RangeSums<T> sums) {
  const ClampedRange index{int(blockIdx.y) * kTileColumns<T>, node_rows.size(sums.row_count)};
  if (index.first >= index.end) return;
  union Memory {
    TileMemory<Product> work;
    TileValues<T> tile;
  };
  Memory& memory = get_shared_memory<Memory>();
  const auto get_row = [&](int i) { return node_rows[index(i)]; };
  for (int c = node_range.first_chunk + blockIdx.x; c < node_range.end_chunk; c += gridDim.x) {
    const Chunk chunk = schedule.chunks[c];
    const ClampedList vectors{schedule.vectors,
                              {chunk.first_vector, chunk.first_vector + chunk.vector_count}};
    ThreadTile<T> tile = compute_kernel_tile<Product, /*kIsTransposed=*/true>(
        schedule.kernel, schedule.matrix, vectors, input, get_row, memory.work);
    tile.for_each([&](int i, int j, T value) { memory.tile.value[tile.a(i)][tile.b(j)] = value; });
    __syncthreads();
    // Each warp handles one term range, and each lane one Pack of the tile's columns.
    static_assert(kTileColumns<T> == kWarp * Pack<T>::kSize);
    const int column = lane_index() * Pack<T>::kSize;
    for (int r = chunk.first_range + warp_index(); r < chunk.end_range; r += kTileThreads / kWarp) {
      const TermRange range = schedule.term_ranges[r];
      Pack<T> sum{};
#pragma unroll 8
      for (int t = range.first_term; t < range.end_term; ++t) {
        const Term<T> term = schedule.terms[t];
        const auto values =
            reinterpret_cast<const Pack<T>&>(memory.tile.value[term.vector_index][column]);
        unrolled<Pack<T>::kSize>([&](int k) { sum.value[k] += term.coef * values.value[k]; });
      }
      unrolled<Pack<T>::kSize>([&](int k) {
        if (index.first + column + k >= index.end) return;
        sums.values[int64_t(r) * sums.row_count + get_row(column + k)] = sum.value[k];
      });
    }
    __syncthreads();
  }
}

// Writes a node's output to `outputs` [output][row] for the node's rows, and appends each row to
// the list of a child. NodeRows::rows is null for a leaf.
template <class T>
__global__ void route_rows(RangeSums<T> sums, int node, NodeRows node_rows, NodeRows left,
                           NodeRows right, double* outputs) {
  if (global_thread_index() >= node_rows.size(sums.row_count)) return;
  const int row = node_rows[int(global_thread_index())];
  const double value = outputs[int64_t(node) * sums.row_count + row] =
      sums.compute_output(node, row);
  const NodeRows child = value > 0 ? left : right;
  if (child.rows) child.rows[atomicAdd(child.count, 1)] = row;
}

// Writes all outputs, as [row][output] or as [output][row].
template <class T>
__global__ void compute_outputs(RangeSums<T> sums, int output_count, bool is_row_major,
                                double* outputs) {
  const int64_t index = global_thread_index();
  const int64_t output = index / sums.row_count, row = index % sums.row_count;
  if (output >= output_count) return;
  outputs[is_row_major ? row * output_count + output : index] =
      sums.compute_output(int(output), int(row));
}

// The inputs from which the labels of a batch are computed.
struct LabelRule {
  MulticlassRule rule;
  int class_count;
  const TreeNode* tree;
  double tree_margin;
  double error_bound;     // see DecisionValues
  const double* outputs;  // [output][row]
  int row_count;

  __device__ DecisionValues get_values(int64_t row) const {
    return {outputs + row, row_count, error_bound};
  }
};

// Counts one-vs-one votes with one thread per class and row. `votes` is [class][row].
static __global__ void count_votes(LabelRule rule, ClassVotes* votes) {
  const int64_t index = global_thread_index();
  if (index >= int64_t(rule.class_count) * rule.row_count) return;
  votes[index] = rule.get_values(index % rule.row_count)
                     .count_votes(int(index / rule.row_count), rule.class_count);
}

static __global__ void choose_labels(LabelRule rule, const ClassVotes* votes, int* labels) {
  const int64_t row = global_thread_index();
  if (row >= rule.row_count) return;
  const auto get_votes = [&](int64_t a) { return votes[a * rule.row_count + row]; };
  labels[row] = votes ? select_most_voted_class(rule.class_count, get_votes)
                      : predict_label(rule.rule, rule.class_count, rule.tree, rule.tree_margin,
                                      rule.get_values(row));
}

}  // namespace cusvm::cuda
