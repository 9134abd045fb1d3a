// Code generation for fused pointwise and reduction kernels. `group` threads of each block of a
// `cluster` share a row, each with vectors of `width` points along `axis`. Where rows are
// interleaved in memory, neighbouring threads take neighbouring rows, so that accesses coalesce.

#include <algorithm>

#include "backends/cuda/codegen/step_printer.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/program_configs.hpp"
#include "ir/builder.hpp"

namespace tinforge::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr std::int64_t kMostHeldElements = 64;
constexpr std::int64_t kMostHeldParts = 8;
constexpr std::int64_t kMostEarlyElements = 32;

class ProgramKernel {
 public:
  ProgramKernel(const Layer& layer, const TacticConfig& config)
      : layer_(layer),
        program_(*layer.program),
        source_(layer),
        axis_(static_cast<int>(config.get("axis"))),
        width_(config.get("width")),
        group_(config.get("group", 1)),
        cluster_(config.get("cluster", 1)),
        threads_(config.get("threads")),
        is_interleaved_(axis_ < program_.rank() - program_.row_axes ||
                        config.get("interleaved") != 0),
        loads_early_(config.get("early") != 0),
        printer_(source_, layer, program_, axis_, width_),
        outer_(identity_order(program_.rank())) {
    row_.assign(outer_.end() - program_.row_axes, outer_.end());
    outer_.resize(outer_.size() - row_.size());
    // Neighbouring threads may follow a load's contiguous axis and not the store's.
    if (const auto across = config.get("across", -1); across >= 0) {
      std::rotate(outer_.begin() + across, outer_.begin() + across + 1, outer_.end());
      beside_ = config.get("beside", 1);
      stored_axes_ = static_cast<int>(config.get("stored_axes", 1));
    }
    length_ = count_vectors(program_, row_, axis_, width_);
    if (length_.is_constant() && length_ != 0) {
      const std::int64_t parts = ceil_div(length_.value(), members());
      if (parts <= kMostHeldParts && parts * width_ <= kMostHeldElements) held_parts_ = parts;
    }
  }

  KernelSpec generate() {
    const Dim rows = count_vectors(program_, outer_, axis_, width_);
    const std::int64_t rows_per_block = threads_ / group_;
    if (!row_.empty()) source_.include("reduce");
    source_.line("KERNEL({}, {}) fused(const __grid_constant__ Args a) {{", threads_,
                 loads_early_ ? 1 : std::max<std::int64_t>(512 / threads_, 1));
    if (is_interleaved_) {
      if (group_ > 1)
        source_.line("__shared__ u64 shared[{}];",
                     threads_ / ceil_div(32, rows_per_block) * width_);
      source_.line("const u32 in_block = threadIdx.x / {0}, slot = threadIdx.x % {0};",
                   rows_per_block);
    } else {
      source_.line("const u32 in_block = threadIdx.x % {0}, slot = threadIdx.x / {0};", group_);
    }
    source_.line("const u32 member = blockIdx.x % {} * {} + in_block;", cluster_, group_);
    const bool has_device_size = !layer_.device_symbol.empty();
    if (has_device_size) {
      source_.line("wait_for_inputs(a);\nif (i64(blockIdx.x / {}) * {} >= {}) return;", cluster_,
                   rows_per_block, source_.size(rows));
    }
    // Spare threads repeat the last row and store nothing, so that all of them reach each barrier.
    source_.line("{0} rows = {1}, row = {0}(blockIdx.x / {2}) * {3} + slot;",
                 counter_type(rows * beside_), source_.size(rows), cluster_, rows_per_block);
    const Dim slots = beside_ > 1 ? print_tiled_row(rows) : rows;
    printer_.print_positions("smaller(row, rows - 1)", outer_);
    for (std::int64_t part = 0; part < held_parts_; ++part) {
      printer_.set_part(fmt::format("_{}", part));
      source_.line("const u32 at_{} = member + {};", part, part * members());
      printer_.print_positions(fmt::format("{} ? at_{} : 0", exists(part), part), row_);
    }
    if (loads_early_ && held_parts_ * width_ <= kMostEarlyElements) print_plain_loads(true);
    if (cluster_ > 1) source_.line("meet_cluster();");
    if (!has_device_size) source_.line("wait_for_inputs(a);");
    print_plain_loads(false);

    for (int step = 0; step < std::ssize(program_.steps); ++step) {
      if (program_.steps[step].kind == Kind::reduce) print_reduction(step);
      if (!printer_.changes_in_row(step)) printer_.print(step);
    }
    if (program_.stores_per_row) {
      printer_.print_store("row < rows && member == 0");
    } else {
      along_row(
          [&](const std::string& is_there) { printer_.print_store("row < rows && " + is_there); });
    }
    source_.line("}}");
    KernelSpec spec = source_.finish(
        {{"fused", ceil_div(slots, rows_per_block) * cluster_, threads_, 0, cluster_}});
    // With many blocks in flight, the cache bounds how many loads can be under way.
    spec.wants_cache = !loads_early_;
    return spec;
  }

 private:
  bool is_across_rows() const { return axis_ < std::ssize(outer_); }
  std::int64_t members() const { return group_ * cluster_; }

  // A transposition: `beside` neighbouring threads store side by side, and the groups of those load
  // side by side, so that both use whole sectors. Returns how many threads that takes.
  Dim print_tiled_row(const Dim& rows) {
    const Axes stored(outer_.end() - 1 - stored_axes_, outer_.end() - 1);
    const Dim along = count_vectors(program_, stored, axis_, width_);
    const Dim& across = program_.extents[outer_.back()];
    const Dim groups = ceil_div(along, beside_);
    source_.line(
        "{{\nconst {0} across = {1}, along = {2}, groups = {3}, line = row / {4} / across;\n"
        "const {0} place = line % groups * {4} + row % {4};\n"
        "row = place < along ? (line / groups * along + place) * across + row / {4} % across : "
        "rows;\n}}",
        counter_type(rows * beside_), source_.size(across), source_.size(along),
        source_.size(groups), beside_);
    return count_vectors(program_, {outer_.begin(), outer_.end() - 1 - stored_axes_}, axis_,
                         width_) *
           groups * beside_ * across;
  }

  std::string exists(std::int64_t part) const {
    return (part + 1) * members() <= length_.value()
               ? "true"
               : fmt::format("at_{} < {}", part, length_.value());
  }

  void along_row(const std::function<void(const std::string& is_there)>& print_body) {
    for (std::int64_t part = 0; part < held_parts_; ++part) {
      printer_.set_part(fmt::format("_{}", part));
      print_body(exists(part));
    }
    if (held_parts_ > 0) return;
    source_.line("#pragma unroll 4\nfor ({} at = member; at < {}; at += {}) {{",
                 counter_type(length_), source_.size(length_), members());
    printer_.print_positions("at", row_);
    print_body("true");
    source_.line("}}");
    printer_.forget_part();
  }

  // Loads that start together wait for memory once.
  void print_plain_loads(bool only_constants) {
    if (held_parts_ == 0) return;
    along_row([&](const std::string& /*is_there*/) {
      for (int step = 0; step < std::ssize(program_.steps); ++step) {
        if (!printer_.is_plain_load(step)) continue;
        if (layer_.inputs[program_.steps[step].input].is_constant == only_constants)
          printer_.print(step);
      }
    });
  }

  void print_reduction(int step) {
    const Instruction& own = program_.steps[step];
    const std::string_view type = register_type(own.type);
    const std::string total = printer_.name(step) + "_total";
    const std::int64_t totals = printer_.is_vector(step) ? width_ : 1;
    source_.line("{0} {1}[{2}]; EACH(v, {2}) {1}[v] = {3};", type, total, totals,
                 literal(identity_of(own.reduction, own.type)));
    source_.line("const auto {0}_combine = []({1} x, {1} y) {{ return op::{2}(x, y); }};", total,
                 type, combiner(own.reduction));
    // A long float sum goes in two levels, so that its rounding errors stay small.
    const bool carries = held_parts_ == 0 && own.reduction == ReduceKind::sum && is_float(own.type);
    if (carries) source_.line("{} {}_carried[{}] = {{}};", type, total, totals);
    const std::string carry =
        fmt::format("EACH(v, {1}) {0}_carried[v] += {0}[v], {0}[v] = 0;", total, totals);
    along_row([&](const std::string& is_there) {
      printer_.print(own.operands[0]);
      if (carries) source_.line("if (at / {} % 64 == 0) {}", members(), carry);
      source_.line("if ({0}) EACH(v, {1}) {2}[v % {3}] = {2}_combine({2}[v % {3}], {4});", is_there,
                   is_across_rows() ? totals : width_, total, totals,
                   printer_.value(own.operands[0]));
    });
    if (carries) source_.line("EACH(v, {1}) {0}[v] += {0}_carried[v];", total, totals);
    if (!is_interleaved_) {
      source_.line("{0}[0] = reduce_neighbours<{1}>({0}[0], {0}_combine);", total, group_);
    } else if (group_ > 1) {
      source_.line("reduce_strided<{1}, {2}>({0}, {0}_combine, shared);", total, group_,
                   threads_ / group_);
    }
    if (cluster_ > 1) {
      source_.line("reduce_cluster<{1}, {2}>({0}, {0}_combine, in_block, slot);", total, cluster_,
                   threads_ / group_);
    }
    source_.line("const auto& {} = {}{};", printer_.name(step), total,
                 printer_.is_vector(step) ? "" : "[0]");
    printer_.declare(step);
  }

  const Layer& layer_;
  const Program& program_;
  KernelSource source_;
  int axis_;
  std::int64_t width_;
  std::int64_t group_;
  std::int64_t cluster_;
  std::int64_t threads_;
  bool is_interleaved_;
  /// Whether constants load while the kernel before finishes, at a cost in registers.
  bool loads_early_;
  std::int64_t beside_ = 1;
  int stored_axes_ = 1;
  StepPrinter printer_;
  Axes outer_;
  Axes row_;
  Dim length_;
  /// How many vectors of its row each thread keeps in registers; 0 if it reads them for each use.
  std::int64_t held_parts_ = 0;
};

KernelSpec generate_program(const Layer& layer, const TacticConfig& config,
                            const GpuTarget& /*target*/) {
  return ProgramKernel(layer, config).generate();
}

}  // namespace

const KernelFamily kProgramFamily{"fused", list_program_configs, generate_program};

}  // namespace tinforge::cuda
