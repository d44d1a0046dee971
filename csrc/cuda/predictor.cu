#include <numeric>

#include "core/cost_model.hpp"
#include "cuda/matrix.cuh"
#include "cuda/predict_kernels.cuh"
#include "cuda/predictor.hpp"

namespace cusvm::cuda {
namespace {

// The memory for the intermediate results of one batch of rows. This is enough to saturate any GPU,
// and leaves most of its memory free. A model with very many outputs may use up to kMaxBatchBytes,
// so that a batch fills one tile with rows.
constexpr double kBatchBytes = 256 << 20;
constexpr double kMaxBatchBytes = 1 << 30;
// Limits the time of one batch, so that Ctrl-C takes effect promptly.
constexpr double kMaxBatchSeconds = 0.05;
constexpr int kMaxGridHeight = 65535;

// The term ranges of each output in ascending order, as CSR.
struct OutputRanges {
  std::vector<int> start, term_ranges;

  OutputRanges(std::span<const TermRange> all_ranges, int output_count)
      : start(output_count + 1), term_ranges(all_ranges.size()) {
    for (const TermRange& range : all_ranges) ++start[range.output];
    std::partial_sum(start.begin(), start.end(), start.begin());
    for (int r = int(all_ranges.size()); r-- > 0;) term_ranges[--start[all_ranges[r].output]] = r;
  }
};

}  // namespace

template <class T>
struct Predictor<T>::DeviceModel {
  const Schedule<T>& s;
  DeviceMatrix<T> matrix;
  std::optional<DeviceLayout> layout;
  const DeviceBuffer<Chunk> chunks{s.chunks};
  const DeviceBuffer<int> vectors{s.vectors};
  const DeviceBuffer<TermRange> term_ranges{s.term_ranges};
  const DeviceBuffer<double> intercept{s.intercept};
  const DeviceBuffer<TreeNode> tree{s.tree};
  DeviceBuffer<Term<T>> terms;
  DeviceBuffer<int> output_range_start, output_ranges;

  // A model with dense support vectors stays dense, so that it accepts rows in GPU memory.
  DeviceModel(Schedule<T>& schedule, const Input& support_vectors, ThreadPool& pool) : s(schedule) {
    terms.assign(s.terms, &pool);
    const OutputRanges by_output(s.term_ranges, s.output_count());
    output_range_start.assign(by_output.start);
    output_ranges.assign(by_output.term_ranges);
    if (s.kernel.type != KernelType::Precomputed) {
      ReferenceEncoding reference =
          matrix.encode_reference({support_vectors, 0, int(support_vectors.row_count)}, s.kernel,
                                  support_vectors.is_sparse() ? kSparsity : kAllDense, pool);
      schedule.layout = std::move(reference.layout);
      schedule.estimate_rounding_error(reference.norms);
      schedule.rounding_error *= matrix.rounding_error_factor();
    }
    layout.emplace(s.layout);
  }

  void sum_node_range(int node, const DeviceView<T>& input, NodeRows rows,
                      const RangeSums<T>& sums) const {
    const ScheduleView<T> view{s.kernel,       matrix.view(),      chunks.data(),
                               vectors.data(), term_ranges.data(), terms.data()};
    const int chunk_count = s.node_ranges[node].end_chunk - s.node_ranges[node].first_chunk;
    const int tile_count = ceil_div(sums.row_count, kTileColumns<T>);
    if (chunk_count == 0) return;
    dispatch_product(view.matrix, [&]<class Product>(Product) {
      launch(sum_term_ranges<Product, T>, dim3(get_grid_width(chunk_count, tile_count), tile_count),
             kTileThreads, view, s.node_ranges[node], input, rows, sums);
    });
  }

  void evaluate_all(const DeviceView<T>& input, const RangeSums<T>& sums, bool is_row_major,
                    double* outputs) const {
    for (int node = 0; node < int(s.node_ranges.size()); ++node) {
      sum_node_range(node, input, {}, sums);
    }
    launch(compute_outputs<T>, count_blocks(int64_t(sums.row_count) * s.output_count()), kThreads,
           sums, s.output_count(), is_row_major, outputs);
  }

  // Writes only the outputs on each row's path through the tree. `node_lists` is scratch memory.
  void evaluate_paths(const DeviceView<T>& input, const RangeSums<T>& sums,
                      DeviceBuffer<int>& node_lists, double* outputs) const {
    const size_t stride = sums.row_count + 1;  // a count followed by the row indices
    node_lists.resize(stride * s.output_count());
    node_lists.fill_bytes(0);
    const auto get_rows = [&](int node) {
      int* count = node_lists.data() + std::max(node, 0) * stride;
      return node > 0 ? NodeRows{count + 1, count} : NodeRows{};
    };
    for (int node = 0; node < s.output_count(); ++node) {
      sum_node_range(node, input, get_rows(node), sums);
      launch(route_rows<T>, count_blocks(sums.row_count), kThreads, sums, node, get_rows(node),
             get_rows(s.tree[node].left), get_rows(s.tree[node].right), outputs);
    }
  }

  int get_batch_length(const Input& input) const {
    const int width = matrix.view().width;
    const double row_bytes =
        sizeof(T) * s.term_ranges.size() +
        sizeof(double) * (2.0 * s.output_count() + width + input.values_per_row());
    const double row_seconds =
        (s.vectors.size() + 1) * kCostModel.get_gpu_value_seconds(width, matrix.entries_per_row());
    const double min_length = std::clamp<double>(kMaxBatchBytes / row_bytes, 1, kTileColumns<T>);
    const double tile_count =
        std::min(kBatchBytes / row_bytes, kMaxBatchSeconds / row_seconds) / kTileColumns<T>;
    const double length =
        std::floor(std::min<double>(tile_count, kMaxGridHeight)) * kTileColumns<T>;
    return int(std::min<double>(std::max(length, min_length), input.row_count));
  }
};

template <class T>
Predictor<T>::Predictor(const Model& model, const Device& device, ThreadPool& pool)
    : device_id_(device.id), schedule_(model, kTileRows) {
  const DeviceGuard guard(device_id_);
  device_model_ = std::make_unique<DeviceModel>(schedule_, model.vectors, pool);
  synchronize_stream();  // other threads will read the model from their own streams
}

template <class T>
Predictor<T>::~Predictor() = default;

template <class T>
void Predictor<T>::predict(const Input& input, const Outputs& outputs, ThreadPool& pool) const {
  const DeviceGuard guard(device_id_);
  const DeviceModel& model = *device_model_;
  const Schedule<T>& s = schedule_;
  const int length = model.get_batch_length(input);
  DeviceMatrix<T> rows;
  DeviceBuffer<T> range_sums;
  DeviceBuffer<double> values;
  DeviceBuffer<ClassVotes> votes;
  DeviceBuffer<int> node_lists, labels;
  // Calls write(device address), and copies the `count` items to `destination` if that is on the
  // host.
  const auto write_output = [&](auto* destination, auto& buffer, size_t count, auto write) {
    if (input.is_on_device) return write(destination);
    buffer.resize(count);
    write(buffer.data());
    download(destination, buffer.data(), count);
  };
  for (int64_t first = 0; first < input.row_count; first += length) {
    pool.throw_if_cancelled();
    const int count = int(std::min<int64_t>(length, input.row_count - first));
    const size_t value_count = size_t(count) * s.output_count();
    rows.encode({input, first, count}, *model.layout, s.kernel, pool);
    range_sums.resize(s.term_ranges.size() * count);
    const RangeSums<T> sums{range_sums.data(), count, model.output_range_start.data(),
                            model.output_ranges.data(), model.intercept.data()};
    if (outputs.values) {
      write_output(outputs.values + first * s.output_count(), values, value_count,
                   [&](double* out) { model.evaluate_all(rows.view(), sums, true, out); });
      continue;
    }
    values.resize(value_count);
    s.rule == MulticlassRule::Tree
        ? model.evaluate_paths(rows.view(), sums, node_lists, values.data())
        : model.evaluate_all(rows.view(), sums, false, values.data());
    const LabelRule rule{s.rule,        s.class_count,       model.tree.data(),
                         s.tree_margin, outputs.error_bound, values.data(),
                         count};
    if (s.rule == MulticlassRule::OneVsOne) {
      votes.resize(size_t(count) * s.class_count);
      launch(count_votes, count_blocks(votes.size()), kThreads, rule, votes.data());
    }
    write_output(outputs.labels + first, labels, count, [&](int* out) {
      launch(choose_labels, count_blocks(count), kThreads, rule, votes.data(), out);
    });
  }
  synchronize_stream();
}

template class Predictor<float>;
template class Predictor<double>;

}  // namespace cusvm::cuda
