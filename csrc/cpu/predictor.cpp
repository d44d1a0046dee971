#include "cpu/predictor.hpp"

#include <climits>
#include <numeric>
#include <optional>

#include "cpu/panel.hpp"

namespace cusvm::cpu {
namespace {

// A tree distributes its rows over its nodes, so it takes this many panels of rows at a time to
// fill the panels of the lower nodes.
constexpr int kTreePanelCount = 8;
// With many classes, a thread takes fewer rows at a time, so that about kTargetValueCount decision
// values stay in its hardware cache. It takes at least a strip of rows, unless that would exceed
// kMaxValueCount.
constexpr size_t kTargetValueCount = size_t{1} << 16;
constexpr size_t kMaxValueCount = size_t{1} << 20;

// Evaluates one range of rows at a time, on one thread. With a prefilter, the values are
// approximate.
template <class T>
class Evaluator {
 public:
  Evaluator(const Schedule<T>& schedule, const Ops<T>& ops, const Outputs& outputs,
            const VectorPanels<T>* vector_panels, const Int8Prefilter* prefilter)
      : schedule_(schedule),
        ops_(ops),
        outputs_(outputs),
        vector_panels_(vector_panels),
        panel_(ops, schedule.kernel) {
    if (prefilter) int8_panel_.emplace(*prefilter);
  }

  void evaluate(const RowSelection& rows) {
    ThreadPool serial_pool(1);
    matrix_.encode(rows, schedule_.layout, schedule_.kernel, serial_pool);
    if constexpr (kIsFloat32<T>) {
      if (int8_panel_) int8_panel_->quantize_rows(matrix_);
    }
    stride_ = round_up(rows.row_count, ops_.lane_count);
    values_.resize(schedule_.output_count() * stride_);
    for (int o = 0; o < schedule_.output_count(); ++o)
      std::fill_n(&values_[o * stride_], stride_, schedule_.intercept[o]);
    std::vector<int> all_rows(rows.row_count);
    std::iota(all_rows.begin(), all_rows.end(), 0);
    if (schedule_.rule == MulticlassRule::Tree && outputs_.labels) {
      follow_decision_path(0, all_rows);
    } else {
      for (const NodeRange& node_range : schedule_.node_ranges)
        evaluate_node_range(node_range, all_rows);
    }
    for (int r = 0; r < rows.row_count; ++r) {
      DecisionValues values = get_values(r);
      if (int8_panel_) values.error_bound += int8_panel_->compute_error_bound(r);
      if (outputs_.labels) {
        outputs_.labels[rows[r]] =
            predict_label(schedule_.rule, schedule_.class_count, schedule_.tree.data(),
                          schedule_.tree_margin, values);
      } else {
        for (int o = 0; o < schedule_.output_count(); ++o)
          outputs_.values[rows[r] * schedule_.output_count() + o] = values[o];
      }
    }
    if (schedule_.rule == MulticlassRule::Tree && outputs_.labels && !int8_panel_)
      find_min_loss_labels(rows);
  }

 private:
  DecisionValues get_values(int row) const {
    return {&values_[row], stride_, outputs_.error_bound};
  }

  // Evaluates `node` for `rows`, and passes each row to the child that its sign selects.
  void follow_decision_path(int node, Indices rows) {
    evaluate_node_range(schedule_.node_ranges[node], rows);
    for (int child : {schedule_.tree[node].left, schedule_.tree[node].right}) {
      if (child < 0) continue;
      std::vector<int> child_rows;
      for (int row : rows) {
        if (DecisionValues values = get_values(row);
            select_child(schedule_.tree.data(), node, values) == child) {
          child_rows.push_back(row);
        }
      }
      if (!child_rows.empty()) follow_decision_path(child, child_rows);
    }
  }

  // A row's state in the search of the tree, with the loss accumulated from the root.
  struct PathState {
    int row;
    double loss = 0;
    // True while the path follows the signs, because those nodes are already evaluated.
    bool is_evaluated = true;
  };

  // The two smallest class losses found so far for a row, and the class of the smallest.
  struct BestLosses {
    double best = INFINITY, second = INFINITY;
    int label = 0;
  };

  // Finds the class of minimum loss for the undecided rows, by branch and bound.
  void find_min_loss_labels(const RowSelection& rows) {
    std::vector<PathState> paths;
    best_losses_.assign(rows.row_count, {});
    for (int r = 0; r < rows.row_count; ++r) {
      if (outputs_.labels[rows[r]] != kNeedsAllNodes) continue;
      paths.push_back({r});
      DecisionValues values = get_values(r);
      double loss = 0;
      int node = 0;
      for (; node >= 0; node = select_child(schedule_.tree.data(), node, values)) {
        loss += compute_hinge_loss(absolute(values[node]), schedule_.tree_margin);
      }
      best_losses_[r] = {loss, INFINITY, ~node};
    }
    if (paths.empty()) return;
    search_subtree(0, paths);
    for (const PathState& path : paths) {
      const BestLosses& losses = best_losses_[path.row];
      const bool is_near_tie = losses.second - losses.best < get_loss_error_bound();
      outputs_.labels[rows[path.row]] = is_near_tie ? kNeedsFloat64 : losses.label;
    }
  }

  // Bounds the rounding error of the difference of two losses, whose terms have independent errors.
  double get_loss_error_bound() const {
    return maximum(outputs_.error_bound, 0.0) * std::sqrt(schedule_.output_count());
  }

  void search_subtree(int node, const std::vector<PathState>& paths) {
    std::vector<int> unevaluated_rows;
    for (const PathState& path : paths) {
      if (!path.is_evaluated) unevaluated_rows.push_back(path.row);
    }
    evaluate_node_range(schedule_.node_ranges[node], unevaluated_rows);
    for (const auto& [child, side] :
         {std::pair(schedule_.tree[node].left, 1), {schedule_.tree[node].right, -1}}) {
      std::vector<PathState> child_paths;
      for (const auto [row, parent_loss, is_evaluated] : paths) {
        const double value = get_values(row)[node];
        const PathState path{row,
                             parent_loss + compute_hinge_loss(side * value, schedule_.tree_margin),
                             is_evaluated && (value > 0) == (side > 0)};
        BestLosses& losses = best_losses_[row];
        if (!path.is_evaluated && path.loss > losses.best + get_loss_error_bound()) continue;
        if (child >= 0) {
          child_paths.push_back(path);
        } else if (!path.is_evaluated) {
          losses.second = minimum(maximum(path.loss, losses.best), losses.second);
          if (std::pair(path.loss, ~child) < std::pair(losses.best, losses.label)) {
            losses.best = path.loss;
            losses.label = ~child;
          }
        }
      }
      if (!child_paths.empty()) search_subtree(child, child_paths);
    }
  }

  // Adds the terms of the range's support vectors to `values_`, for `rows`.
  void evaluate_node_range(const NodeRange& node_range, Indices rows) {
    for (size_t first = 0; first < rows.size(); first += panel_.capacity()) {
      const Indices packed_rows = slice(rows, first, panel_.capacity());
      if (int(rows.size()) == matrix_.row_count) {
        add_chunks(node_range, packed_rows, &values_[node_range.first_output * stride_ + first],
                   stride_);
        continue;
      }
      const size_t lane_count = round_up(packed_rows.size(), ops_.lane_count);
      gathered_.assign((node_range.end_output - node_range.first_output) * lane_count, 0);
      const auto swap_sums = [&] {
        for (int o = node_range.first_output; o < node_range.end_output; ++o) {
          double* sums = &gathered_[(o - node_range.first_output) * lane_count];
          for (int row : packed_rows) std::swap(*sums++, values_[o * stride_ + row]);
        }
      };
      swap_sums();
      add_chunks(node_range, packed_rows, gathered_.data(), lane_count);
      swap_sums();
    }
  }

  void add_chunks(const NodeRange& node_range, Indices rows, double* sums, int64_t stride) {
    pack(rows);
    for (int c = node_range.first_chunk; c < node_range.end_chunk; ++c) {
      const Chunk& chunk = schedule_.chunks[c];
      ops_.reduce_rows(compute_tile(chunk, rows), ceil_div(int(rows.size()), ops_.lane_count),
                       schedule_.term_ranges.data() + chunk.first_range,
                       chunk.end_range - chunk.first_range, schedule_.terms.data(),
                       node_range.first_output, sums, stride);
    }
  }

  void pack(Indices rows) {
    if constexpr (kIsFloat32<T>) {
      if (int8_panel_) return int8_panel_->pack(matrix_, rows);
    }
    if (!vector_panels_) panel_.pack(matrix_, rows);
    next_panel_ = -1;
  }

  const T* compute_tile(const Chunk& chunk, Indices rows) {
    if constexpr (kIsFloat32<T>) {
      if (int8_panel_) return int8_panel_->compute_tile(chunk);
    }
    if (vector_panels_) return compute_transposed_tile(chunk, rows);
    return panel_.compute_tile(schedule_.matrix,
                               slice(schedule_.vectors, chunk.first_vector, chunk.vector_count));
  }

  // Chunks arrive in order and may straddle two panels, so `window_` keeps the last kTileRows
  // support vectors of the previous panel.
  const T* compute_transposed_tile(const Chunk& chunk, Indices rows) {
    const int panel_capacity = vector_panels_->panel_capacity(), lane_count = ops_.lane_count;
    const int overlap_size = kTileRows * lane_count;
    if (window_.empty()) window_.assign(overlap_size + 2 * panel_capacity * lane_count, 0);
    T* const current_panel = window_.data() + overlap_size;
    if (next_panel_ < 0) next_panel_ = chunk.first_vector / panel_capacity;
    for (; next_panel_ * panel_capacity < chunk.first_vector + chunk.vector_count; ++next_panel_) {
      std::copy(current_panel + panel_capacity * lane_count - overlap_size,
                current_panel + panel_capacity * lane_count, window_.data());
      vector_panels_->compute(next_panel_, matrix_, rows,
                              current_panel + panel_capacity * lane_count, current_panel);
    }
    return current_panel + (chunk.first_vector - (next_panel_ - 1) * panel_capacity) * lane_count;
  }

  const Schedule<T>& schedule_;
  const Ops<T>& ops_;
  const Outputs outputs_;
  const VectorPanels<T>* vector_panels_;
  Buffer<T> window_;
  int next_panel_ = -1;
  Panel<T> panel_;
  std::optional<Int8Panel> int8_panel_;
  Matrix<T> matrix_;
  Buffer<double> values_;  // [output][row]
  std::vector<double> gathered_;
  std::vector<BestLosses> best_losses_;
  int64_t stride_ = 0;
};

}  // namespace

template <class T>
Predictor<T>::Predictor(const Model& model, const Device& device, ThreadPool& pool)
    : instructions_(device.instructions),
      ops_(device.instructions.ops<T>()),
      schedule_(model, kTileRows, kSparsity, pool) {}

// The panels are a second copy of the support vectors, which pays only for repeated small calls.
// Returns null if they should not be used.
template <class T>
const VectorPanels<T>* Predictor<T>::get_vector_panels(int64_t row_count) const {
  constexpr int kCallsBeforePacking = 2;
  if (2 * row_count > ops_.lane_count || !VectorPanels<T>::is_suitable(schedule_)) return nullptr;
  if (!has_panels_ && small_call_count_++ == kCallsBeforePacking) {
    panels_.emplace(schedule_, ops_);
    has_panels_ = true;
  }
  return has_panels_ ? &*panels_ : nullptr;
}

template <class T>
template <class Function>
void Predictor<T>::for_each_row_range(const Input& input, int64_t row_count, const Outputs& outputs,
                                      const Int8Prefilter* prefilter, ThreadPool& pool,
                                      Function function) const {
  const int panel_capacity = kPanelVectors * ops_.lane_count;
  const int strip_lane_count = ops_.strip_lane_count;
  const size_t max_range_size =
      std::min(round_up(kTargetValueCount / schedule_.output_count() + 1, strip_lane_count),
               kMaxValueCount / schedule_.output_count() / ops_.lane_count * ops_.lane_count);
  const int64_t range_size = std::clamp<int64_t>(
      max_range_size, ops_.lane_count,
      schedule_.rule == MulticlassRule::Tree ? kTreePanelCount * panel_capacity : panel_capacity);
  const double cycles =
      schedule_.vectors.size() * estimate_value_cycles(schedule_.matrix, schedule_.kernel, ops_) +
      2.0 * (schedule_.output_count() + (input.is_sparse() ? 0 : input.column_count)) + 50;
  std::vector<std::optional<Evaluator<T>>> evaluators(pool.size());
  const auto process_range = [&](int64_t begin, int64_t end) {
    auto& evaluator = evaluators[pool.thread_id()];
    if (!evaluator)
      evaluator.emplace(schedule_, ops_, outputs, get_vector_panels(input.row_count), prefilter);
    for (int64_t first = begin; first < end; first += range_size) {
      function(*evaluator, first, int(std::min(range_size, end - first)));
    }
  };
  const bool has_many_ranges = row_count >= 4 * range_size * pool.size();
  pool.parallel_for(
      row_count, cycles, process_range,
      has_many_ranges ? range_size : std::min<int>(range_size, ops_.strip_lane_count));
}

// Writes the labels that the 8-bit values decide, and a negative label for every other row. Returns
// false, without writing, if the prefilter cannot save time. Which rows are prefiltered affects
// only the time, because the labels always equal those of float64.
template <class T>
bool Predictor<T>::run_prefilter(const Input& input, const Outputs& outputs,
                                 ThreadPool& pool) const {
  if constexpr (kIsFloat32<T>) {
    constexpr int kMinRowCount = 128;            // amortizes quantizing the support vectors
    constexpr double kMaxCostRatio = 0.65;       // leaves a saving after the undecided rows
    constexpr double kRetryTimeFraction = 0.01;  // of the time, spent on retrying the prefilter
    const double cost_ratio = Int8Prefilter::estimate_cost_ratio(schedule_, instructions_);
    if (!outputs.labels || outputs.error_bound < 0 || input.row_count < kMinRowCount ||
        input.row_count > INT_MAX || cost_ratio > kMaxCostRatio) {
      return false;
    }
    if (!is_prefilter_started_.exchange(true)) {
      prefilter_.emplace(schedule_, instructions_, pool);
      has_prefilter_ = true;
    }
    if (!has_prefilter_) return false;
    for_each_row_range(input, input.row_count, outputs, &*prefilter_, pool,
                       [&](Evaluator<T>& evaluator, int64_t first, int count) {
                         const std::span labels(outputs.labels + first, count);
                         if (prefilter_saving_ < 0) {
                           std::ranges::fill(labels, kNeedsFloat64);
                           add_atomically(prefilter_saving_, kRetryTimeFraction * count);
                         } else {
                           evaluator.evaluate({input, first, count});
                           const auto decided_count =
                               std::ranges::count_if(labels, [](int label) { return label >= 0; });
                           add_atomically(prefilter_saving_, decided_count - cost_ratio * count);
                         }
                       });
    return true;
  }
  return false;
}

template <class T>
void Predictor<T>::predict(const Input& input, const Outputs& outputs, ThreadPool& pool) const {
  const bool is_prefiltered = run_prefilter(input, outputs, pool);
  std::vector<int> undecided_rows;
  for (int row = 0; is_prefiltered && row < input.row_count; ++row) {
    if (outputs.labels[row] < 0) undecided_rows.push_back(row);
  }
  for_each_row_range(
      input, is_prefiltered ? std::ssize(undecided_rows) : input.row_count, outputs, nullptr, pool,
      [&](Evaluator<T>& evaluator, int64_t first, int count) {
        evaluator.evaluate(is_prefiltered ? RowSelection(input, slice(undecided_rows, first, count))
                                          : RowSelection(input, first, count));
      });
}

template class Predictor<float>;
template class Predictor<double>;

}  // namespace cusvm::cpu
