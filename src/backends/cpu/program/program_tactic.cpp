// Fused pointwise and reduction programs, by loop tiling: a cost model picks the two axes that a
// tile spans, and threads share the tiles.

#include <algorithm>
#include <cmath>
#include <list>
#include <ranges>

#include "backends/cpu/program/chain_writer.hpp"
#include "backends/cpu/program/split_at_guards.hpp"
#include "backends/cpu/program/tile_program.hpp"
#include "backends/cpu/tactics.hpp"
#include "backends/reference/reference_backend.hpp"

namespace tinforge::cpu {
namespace {

// A few tiles of this many float32 fit the first-level cache.
constexpr std::int64_t kTileElements = 4096;
// Rows up to this long are reduced in one pass.
constexpr std::int64_t kLongestWholeRow = 1 << 15;
constexpr std::int64_t kFewestTileColumns = 64;
constexpr std::int64_t kWidestBand = 512;
constexpr std::int64_t kFewestBandRows = 16;

// The cost of a column axis. Beyond kAmortizingColumns, longer rows gain nothing.
constexpr double kStridedAccessCycles = 2;
constexpr double kNearAccessCycles = 1;
constexpr std::int64_t kWidestNearStride = 4;
constexpr double kTransposedAccessCycles = 1;
constexpr std::int64_t kFewestTransposedRows = 8;
constexpr double kPassesOfANorm = 3;
constexpr double kStepStartCycles = 8;
constexpr double kChainedShareOfAStart = 0.25;
constexpr std::int64_t kAmortizingColumns = 256;
// The cost of a row axis, in cycles: for each tile, and what each element saves.
constexpr double kTileStepCycles = 20;
constexpr double kRunningTotalCycles = 1;
constexpr double kChainedStepCycles = 0.05;
constexpr double kOtherStepCycles = 0.4;

// Picks the tile's axes so that its columns are long and adjacent in memory.
class TilingChooser {
 public:
  TilingChooser(const Program& program, const Sizes& sizes)
      : program_(program), extents_(evaluate(program.extents, sizes)) {
    for (const Instruction& step : program.steps) {
      if (step.kind == Instruction::Kind::load) {
        accesses_.push_back(evaluate(step.affine.strides, sizes));
      }
    }
    if (!program.stores_per_row) accesses_.push_back(evaluate(program.store.strides, sizes));
  }

  Tiling choose(int threads) const {
    const int column_axis = cheapest([&](int axis) { return column_cost(axis); });
    const int row_axis = cheapest(
        [&](int axis) { return axis == column_axis ? HUGE_VAL : row_cost(axis, column_axis); });
    std::int64_t columns = kTileElements;
    if (is_reduced(column_axis) && extents_[column_axis] <= kLongestWholeRow) {
      columns = kLongestWholeRow;
    } else if (is_reduced(row_axis) && !is_reduced(column_axis) &&
               extents_[row_axis] > kTileElements / kFewestTileColumns) {
      // Narrow bands of a tall matrix would use a fraction of each page that they touch.
      const std::int64_t kept =
          element_count(std::span(extents_).first(program_.rank() - program_.row_axes));
      columns = std::clamp(kept / threads / 16 * 16, kFewestTileColumns, kWidestBand);
      columns = std::min(columns, extents_[column_axis]);
      return {row_axis,
              column_axis,
              {std::min(std::max(kTileElements / columns, kFewestBandRows), extents_[row_axis]),
               columns}};
    } else if (is_transposed(row_axis, column_axis) || is_reduced(row_axis) ||
               shared_work(row_axis, column_axis) > kOtherStepCycles) {
      columns =
          std::max<std::int64_t>(kFewestTileColumns, kTileElements / extents_[row_axis] / 16 * 16);
    }
    columns = std::min(columns, extents_[column_axis]);
    const std::int64_t rows = std::max<std::int64_t>(kTileElements / columns, 1);
    return {row_axis, column_axis, {std::min(rows, extents_[row_axis]), columns}};
  }

 private:
  bool is_reduced(int axis) const { return axis >= program_.rank() - program_.row_axes; }

  // Of equals, the innermost.
  int cheapest(const auto& cost) const {
    int best = 0;
    for (int axis = 1; axis < program_.rank(); ++axis) {
      if (cost(axis) <= cost(best)) best = axis;
    }
    return best;
  }

  double access_cycles(const Ints& strides, int axis) const {
    if (strides[axis] == 0 || strides[axis] == 1) return 0;
    for (int other = 0; other < program_.rank(); ++other) {
      if (strides[other] == 1 && extents_[other] >= kFewestTransposedRows)
        return kTransposedAccessCycles;
    }
    return std::abs(strides[axis]) <= kWidestNearStride ? kNearAccessCycles : kStridedAccessCycles;
  }

  // Roughly the cycles for an element: strided accesses, and each step's start on a row.
  double column_cost(int axis) const {
    double scattered = 0;
    for (const Ints& strides : accesses_) scattered += access_cycles(strides, axis);
    // A norm whose rows exceed a tile loads them again in each pass.
    if (!program_.stores_per_row &&
        element_count(std::span(extents_).last(program_.row_axes)) > kTileElements) {
      scattered *= kPassesOfANorm;
    }
    const std::vector<bool> varies = varies_along(program_, axis, axis + 1);
    const auto gathered = std::ranges::count_if(program_.steps, [&](const Instruction& step) {
      return step.offset != Instruction::kNone && varies[step.offset];
    });
    const auto length =
        static_cast<double>(std::min<std::int64_t>(extents_[axis], kAmortizingColumns));
    double starts = 1;
    for (std::size_t i = 0; i < varies.size(); ++i) {
      const Instruction& step = program_.steps[i];
      const bool is_plain_load =
          step.kind == Instruction::Kind::load && step.dependencies().empty();
      if (varies[i])
        starts += is_plain_load || has_link(program_, step) ? kChainedShareOfAStart : 1;
    }
    return scattered + kStridedAccessCycles * static_cast<double>(gathered) +
           kStepStartCycles * starts / length;
  }

  bool is_transposed(int row_axis, int column_axis) const {
    return extents_[row_axis] > 1 && std::ranges::any_of(accesses_, [&](const Ints& strides) {
             return strides[row_axis] == 1 && std::abs(strides[column_axis]) > 1;
           });
  }

  // The cycles that an element saves, as some work is the same in all rows: a gather's indices are
  // in all channels.
  double shared_work(int row_axis, int column_axis) const {
    if (extents_[row_axis] == 1 || program_.row_axes > 0) return 0;
    const std::vector<bool> by_row = varies_along(program_, row_axis, row_axis + 1);
    const std::vector<bool> by_column = varies_along(program_, column_axis, column_axis + 1);
    double cycles = 0;
    for (std::size_t i = 0; i < by_row.size(); ++i) {
      const Instruction& step = program_.steps[i];
      if (!by_column[i] || by_row[i] || step.kind != Instruction::Kind::compute) continue;
      cycles += has_link(program_, step) ? kChainedStepCycles : kOtherStepCycles;
    }
    return cycles - cycles / static_cast<double>(extents_[row_axis]);
  }

  double row_cost(int axis, int column_axis) const {
    const std::int64_t elements =
        std::min(extents_[axis] * extents_[column_axis], kTileElements / 2);
    const double overhead = kTileStepCycles * static_cast<double>(program_.steps.size() + 4) /
                            static_cast<double>(elements);
    if (is_reduced(axis) && extents_[axis] > 1) {
      // Otherwise each pass computes its steps again.
      const auto repeated =
          static_cast<double>(program_.stores_per_row ? 0 : program_.steps.size());
      return overhead - kRunningTotalCycles - repeated * kOtherStepCycles;
    }
    const double strided =
        extents_[axis] <= kWidestNearStride ? kNearAccessCycles : kStridedAccessCycles;
    return overhead - shared_work(axis, column_axis) -
           (is_transposed(axis, column_axis) ? strided : 0);
  }

  const Program& program_;
  Ints extents_;
  std::vector<Ints> accesses_;
};

class ProgramLauncher final : public Launcher {
 public:
  ProgramLauncher(const Program& program, const Sizes& sizes, Team team)
      : tiling_(TilingChooser(program, sizes).choose(team.size())),
        tiles_(program, sizes, tiling_),
        kept_axes_(program.rank() - program.row_axes),
        stores_per_row_(program.stores_per_row),
        spans_(program.rank(), 1),
        team_(team.sized_for(static_cast<double>(element_count(tiles_.extents())) *
                             static_cast<double>(program.steps.size()))) {
    spans_[tiling_.row_axis] = tiling_.size.rows;
    spans_[tiling_.column_axis] = tiling_.size.columns;
    for (int axis = 0; axis < program.rank(); ++axis) {
      counts_.push_back(ceil_div(tiles_.extents()[axis], spans_[axis]));
      (axis < kept_axes_ ? tasks_ : tiles_per_task_) *= counts_.back();
    }
  }

  std::size_t scratch_bytes() const override {
    return team_.scratch_bytes(tiles_.workspace_bytes());
  }

  void launch(const LaunchArgs& args) override {
    team_.run(tasks_, args.scratch, tiles_.workspace_bytes(),
              [&](std::int64_t task, std::byte* workspace) { run_task(task, {args, workspace}); });
  }

 private:
  // Moves to the tile that is number `index` over the axes [first, last).
  void move(TileProgram::Cursor& cursor, std::int64_t index, int first, int last) const {
    for (int axis = last; axis-- > first;) {
      const std::int64_t start = counts_[axis] == 1 ? 0 : index % counts_[axis] * spans_[axis];
      if (counts_[axis] != 1) index /= counts_[axis];
      TileProgram::position(cursor)[axis] = start;
      const std::int64_t span = std::min(spans_[axis], tiles_.extents()[axis] - start);
      if (axis == tiling_.row_axis) cursor.size.rows = span;
      if (axis == tiling_.column_axis) cursor.size.columns = span;
    }
  }

  void run_task(std::int64_t task, TileProgram::Cursor cursor) const {
    move(cursor, task, 0, kept_axes_);
    for (int pass = 0; pass < tiles_.pass_count(); ++pass) {
      const bool is_once = stores_per_row_ && pass + 1 == tiles_.pass_count();
      for (std::int64_t tile = 0; tile < (is_once ? 1 : tiles_per_task_); ++tile) {
        move(cursor, tile, kept_axes_, static_cast<int>(spans_.size()));
        cursor.starts_rows = tile == 0;
        cursor.ends_rows = tile + 1 == tiles_per_task_;
        tiles_.run(pass, cursor);
      }
    }
  }

  Tiling tiling_;
  TileProgram tiles_;
  int kept_axes_;
  bool stores_per_row_;
  Ints spans_;
  Ints counts_;
  std::int64_t tasks_ = 1;
  std::int64_t tiles_per_task_ = 1;
  Team team_;
};

class PiecewiseLauncher final : public Launcher {
 public:
  PiecewiseLauncher(std::vector<Program> pieces, const Sizes& sizes, Team team)
      : pieces_(std::move(pieces)) {
    for (const Program& piece : pieces_) launchers_.emplace_back(piece, sizes, team);
  }

  std::size_t scratch_bytes() const override {
    return std::ranges::max(launchers_ | std::views::transform(&Launcher::scratch_bytes));
  }

  void launch(const LaunchArgs& args) override {
    for (ProgramLauncher& launcher : launchers_) launcher.launch(args);
  }

 private:
  std::vector<Program> pieces_;
  std::list<ProgramLauncher> launchers_;
};

class ProgramTactic final : public Tactic {
 public:
  ProgramTactic(const Layer& layer, Team team)
      : program_(with_explicit_casts(layer)),
        for_empty_loops_(make_reference_tactic(layer)),
        team_(team) {}

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    if (product(program_.extents).evaluate(sizes) == 0) return for_empty_loops_->prepare(sizes);
    if (program_.has(Instruction::Kind::in_range))
      return std::make_unique<PiecewiseLauncher>(split_at_guards(program_, sizes), sizes, team_);
    return std::make_unique<ProgramLauncher>(program_, sizes, team_);
  }

 private:
  Program program_;
  std::unique_ptr<Tactic> for_empty_loops_;
  Team team_;
};

}  // namespace

std::unique_ptr<Tactic> make_program_tactic(const Layer& layer, Team team) {
  return std::make_unique<ProgramTactic>(layer, team);
}

}  // namespace tinforge::cpu
