// Scan and scatter: the ops that take elements in an order. Each row is sequential, and threads
// share the rows.

#include <algorithm>
#include <cstring>

#include "backends/cpu/program/tile_operation.hpp"
#include "backends/cpu/tactics.hpp"
#include "base/convert.hpp"
#include "ir/reference/kernels.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kChunk = 512;

const std::byte* bytes_of(const LaunchArgs& args, int input) {
  return static_cast<const std::byte*>(args.inputs[input]);
}

// Running totals are 64 bits wide, so that a long sum of floats does not drift.
class CumulativeLauncher final : public Launcher {
 public:
  CumulativeLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : kind_(layer.as<op::Cumulative>()->kind), type_(layer.anchor_type.dtype), team_(team) {
    const Ints shape = evaluate(layer.anchor_type.shape, sizes);
    const int axis = layer.as<op::Cumulative>()->axis;
    outer_ = element_count(std::span(shape).first(axis));
    length_ = shape[axis];
    inner_ = element_count(std::span(shape).subspan(axis + 1));
    team_ = team.sized_for(static_cast<double>(element_count(shape)));
  }

  void launch(const LaunchArgs& args) override {
    const std::int64_t bands = ceil_div(inner_, kChunk);
    reference::visit_wide(type_, [&]<class Wide>(Wide) {
      team_.run(outer_ * bands, nullptr, 0, [&](std::int64_t task, std::byte* /*workspace*/) {
        run_band<Wide>(task / bands, task % bands * kChunk, args);
      });
    });
  }

 private:
  template <class Wide>
  void run_band(std::int64_t outer, std::int64_t first, const LaunchArgs& args) const {
    const std::int64_t count = std::min(kChunk, inner_ - first);
    const std::int64_t steps = count == inner_ ? kChunk / count : 1;
    // The totals so far come first, so each element's predecessor lies `count` before it.
    std::array<Wide, 2 * kChunk> values;
    for (std::int64_t step = 0; step < length_; step += steps) {
      const std::int64_t offset = ((outer * length_ + step) * inner_ + first) * width_of(type_);
      const std::int64_t size = std::min(steps, length_ - step) * count;
      load_elements(type_, bytes_of(args, 0) + offset, size, &values[count]);
      visit_kind(kind_, [&](auto kind) {
        std::int64_t i = step == 0 ? count : 0;
        // With one column, the total stays in a register.
        for (Wide total = values[i]; count == 1 && i < size; ++i)
          values[1 + i] = total = reference::combine(kind, total, values[1 + i]);
        for (; i < size; ++i)
          values[count + i] = reference::combine(kind, values[i], values[count + i]);
      });
      store_elements(&values[count], size, type_, part_of<std::byte>(args.output, offset));
      std::copy_n(&values[size], count, values.begin());
    }
  }

  ReduceKind kind_;
  DataType type_;
  Team team_;
  std::int64_t outer_;
  std::int64_t length_;
  std::int64_t inner_;
};

// Each thread owns a range of rows and reads all updates, so updates of a row keep their order.
class ScatterLauncher final : public Launcher {
 public:
  ScatterLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : rows_(layer.anchor_type.shape[0].evaluate(sizes)),
        columns_(layer.anchor_type.shape[1].evaluate(sizes)),
        updates_(layer.inputs[1].shape[0].evaluate(sizes)),
        row_bytes_(columns_ * width_of(layer.anchor_type.dtype)),
        is_in_place_(layer.is_in_place),
        team_(team) {
    const DataType type = layer.anchor_type.dtype;
    if (const auto kind = layer.as<op::Scatter>()->combine) {
      combine_.emplace(combiner(*kind), type, type);
      adds_single_floats_ = *kind == ReduceKind::sum && type == DataType::float32 && columns_ == 1;
    }
  }

  void launch(const LaunchArgs& args) override {
    const bool copies = !is_in_place_ && args.output != args.inputs[0];
    const Team team =
        team_.sized_for(static_cast<double>(((copies ? rows_ : 0) + updates_) * columns_));
    const std::int64_t share = ceil_div(rows_, team.size());
    team.run(ceil_div(rows_, share), nullptr, 0, [&](std::int64_t task, std::byte* /*workspace*/) {
      run_rows(task * share, std::min(rows_, (task + 1) * share), copies, args);
    });
  }

 private:
  void run_rows(std::int64_t first, std::int64_t last, bool copies, const LaunchArgs& args) const {
    const Tile output{static_cast<std::byte*>(args.output), row_bytes_};
    const Tile updates{const_cast<std::byte*>(bytes_of(args, 2)), row_bytes_};
    if (copies) {
      std::memcpy(output.row(first), bytes_of(args, 0) + first * row_bytes_,
                  (last - first) * row_bytes_);
    }
    for (std::int64_t i = 0; i < updates_; ++i) {
      const std::int64_t row = static_cast<const std::int64_t*>(args.inputs[1])[i];
      if (row < first || row >= last) continue;
      const Tile target{output.row(row)};
      if (adds_single_floats_) {
        *target.row<float>(0) += *updates.row<float>(i);
      } else if (combine_) {
        combine_->run({target, Tile{updates.row(i)}}, target, {1, columns_});
      } else if (row_bytes_ == sizeof(float)) {
        std::memcpy(target.data, updates.row(i), sizeof(float));
      } else if (row_bytes_ == sizeof(double)) {
        std::memcpy(target.data, updates.row(i), sizeof(double));
      } else {
        std::memcpy(target.data, updates.row(i), row_bytes_);
      }
    }
  }

  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t updates_;
  std::int64_t row_bytes_;
  bool is_in_place_;
  Team team_;
  std::optional<TileOperation> combine_;
  bool adds_single_floats_ = false;
};

}  // namespace

std::unique_ptr<Tactic> make_sequence_tactic(const Layer& layer, Team team) {
  if (layer.as<op::Cumulative>() != nullptr) {
    return std::make_unique<PlainTactic<CumulativeLauncher>>(layer, team);
  }
  return std::make_unique<PlainTactic<ScatterLauncher>>(layer, team);
}

}  // namespace tinforge::cpu
