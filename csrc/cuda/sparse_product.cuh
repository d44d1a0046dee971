// The sparse part of a tile's products.
//
// The entries of some of the tile's a-rows go into a hash table in shared memory, keyed by column.
// Each thread then streams one b-row past that table. So an entry is loaded once or twice for a
// whole tile, and not once for each value. A value's terms are added in ascending column order,
// whatever other rows share its tile.
#pragma once

#include "cuda/reduce.cuh"
#include "cuda/simt_product.cuh"

namespace cusvm::cuda {

template <class T>
struct SparseProduct {
  static constexpr int kRowsPerPass = kTileRows / 2;
  static constexpr int kHashBits = 10;
  // With the sums, the table fills the shared memory that the tensor-core product needs anyway.
  // Longer lists of entries are processed in chunks.
  static constexpr int kTableCapacity = (15 << 10) / (2 * sizeof(int) + sizeof(T));
  static constexpr int kEndOfChain = -1;
  static constexpr int kLoadsInFlight = 4;

  struct HashNode {
    int column;
    int16_t next, row;
    T value;
  };

  struct Memory {
    T sums[kRowsPerPass][kTileColumns<T>];
    HashNode nodes[kTableCapacity];
    int chain_heads[1 << kHashBits];
    int64_t first_entry[kRowsPerPass];  // each row's offset in the matrix's entries
    int64_t row_end[kRowsPerPass];      // each row's end in the concatenation of the rows' entries
  };

  __device__ static int hash_column(int column) { return column * 2654435761u >> (32 - kHashBits); }

  // Inserts the concatenation's entries from `begin` on, as far as the table holds them.
  __device__ __forceinline__ static void fill_table(const MatrixView<T>& a, int64_t begin,
                                                    Memory& memory) {
    const int count =
        int(minimum<int64_t>(memory.row_end[kRowsPerPass - 1] - begin, kTableCapacity));
#pragma unroll 2
    for (int node = threadIdx.x; node < count; node += kTileThreads) {
      const int64_t index = begin + node;
      int row = 0;
      for (int step = kRowsPerPass / 2; step > 0; step /= 2) {
        if (memory.row_end[row + step - 1] <= index) row += step;
      }
      const int64_t row_begin = row > 0 ? memory.row_end[row - 1] : 0;
      const Entry<T> entry =
          load_read_only(a.entries + memory.first_entry[row] + index - row_begin);
      const int next = atomicExch(&memory.chain_heads[hash_column(entry.column)], node);
      memory.nodes[node] = {entry.column, int16_t(next), int16_t(row), entry.value};
    }
  }

  // Adds the terms of the table's entries with those of `row` to the thread's column of the sums.
  __device__ __forceinline__ static void stream_row(KernelType kernel_type, const MatrixView<T>& b,
                                                    int row, Memory& memory) {
    const Entry<T>* const end = b.entries + b.entry_start[row + 1];
    const Entry<T>* source = b.entries + b.entry_start[row];
    const auto load_next = [&] {
      return source < end ? load_read_only(source++) : Entry<T>{-1, 0};
    };
    Entry<T> queue[kLoadsInFlight];
    unrolled<kLoadsInFlight>([&](int k) { queue[k] = load_next(); });
    while (queue[0].column >= 0) {
      unrolled<kLoadsInFlight>([&](int k) {
        const Entry<T> entry = queue[k];
        queue[k] = load_next();
        if (entry.column < 0) return;
        for (int index = memory.chain_heads[hash_column(entry.column)]; index != kEndOfChain;) {
          const HashNode node = memory.nodes[index];
          index = node.next;
          if (node.column != entry.column) continue;
          dispatch_term<false>(kernel_type, false, [&]<KernelType kType>() {
            memory.sums[node.row][threadIdx.x] +=
                compute_sparse_term<kType, T, DeviceMath>(node.value, entry.value);
          });
        }
      });
    }
  }

  // Adds the sparse products to `tile`. No thread may still be reading `memory` on entry.
  __device__ __forceinline__ static void add(KernelType kernel_type, const MatrixView<T>& a,
                                             const MatrixView<T>& b,
                                             const TileOperands<T>& operands, Memory& memory,
                                             ThreadTile<T>& tile) {
    const int t = threadIdx.x;
#pragma unroll 1
    for (int first_row = 0; first_row < kTileRows; first_row += kRowsPerPass) {
      static_assert(kRowsPerPass == kWarp);
      if (t < kRowsPerPass) {
        const int row = operands.row[first_row + t];
        const int64_t length = a.entry_start[row + 1] - a.entry_start[row];
        memory.first_entry[t] = a.entry_start[row];
        memory.row_end[t] = warp_exclusive_scan(length) + length;
      }
      for (int r = 0; t < kTileColumns<T> && r < kRowsPerPass; ++r) memory.sums[r][t] = 0;
      int64_t begin = 0, entry_count = 0;
      do {
        for (int h = t; h < 1 << kHashBits; h += kTileThreads) memory.chain_heads[h] = kEndOfChain;
        __syncthreads();
        entry_count = memory.row_end[kRowsPerPass - 1];
        fill_table(a, begin, memory);
        __syncthreads();
        if (t < kTileColumns<T>) stream_row(kernel_type, b, operands.row[kTileRows + t], memory);
        __syncthreads();
      } while ((begin += kTableCapacity) < entry_count);
      tile.for_each([&](int i, int j, T& value) {
        if (i * kThreadsDown / kRowsPerPass != first_row / kRowsPerPass) return;
        value += memory.sums[tile.a(i) % kRowsPerPass][tile.b(j)];
      });
      __syncthreads();
    }
  }
};

}  // namespace cusvm::cuda
