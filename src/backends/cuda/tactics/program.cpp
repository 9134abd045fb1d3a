// Fused layers. `group` threads share a row, each with vectors of `width` points along `axis`.
// Where that axis is not in the row, neighbouring threads take neighbouring rows.
#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/codegen/step_printer.hpp"
#include "backends/cuda/tactics/families.hpp"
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
        threads_(config.get("threads")),
        loads_early_(config.get("early") != 0),
        printer_(source_, layer, program_, axis_, width_),
        outer_(identity_order(program_.rank())) {
    row_.assign(outer_.end() - program_.row_axes, outer_.end());
    outer_.resize(outer_.size() - row_.size());
    // Neighbouring threads may follow a load's contiguous axis and not the store's.
    if (const auto across = config.get("across", -1); across >= 0) {
      std::rotate(outer_.begin() + across, outer_.begin() + across + 1, outer_.end());
    }
    length_ = count_vectors(program_, row_, axis_, width_);
    if (length_.is_constant() && length_ != 0) {
      const std::int64_t parts = ceil_div(length_.value(), group_);
      if (parts <= kMostHeldParts && parts * width_ <= kMostHeldElements) held_parts_ = parts;
    }
  }

  KernelSpec generate() {
    const Dim rows = count_vectors(program_, outer_, axis_, width_);
    const std::int64_t rows_per_block = threads_ / group_;
    if (!row_.empty()) source_.include("reduce");
    source_.line("KERNEL({}, {}) fused(const __grid_constant__ Args a) {{", threads_,
                 loads_early_ ? 1 : std::max<std::int64_t>(512 / threads_, 1));
    if (is_across_rows()) {
      if (group_ > 1) source_.line("__shared__ u64 shared[{}];", threads_ * width_);
      source_.line("const u32 member = threadIdx.x / {0}, slot = threadIdx.x % {0};",
                   rows_per_block);
    } else {
      source_.line("const u32 member = threadIdx.x % {0}, slot = threadIdx.x / {0};", group_);
    }
    // Spare threads repeat the last row and store nothing, so that all of them reach each barrier.
    source_.line("const {0} rows = {1}, row = {0}(blockIdx.x) * {2} + slot;", counter_type(rows),
                 source_.size(rows), rows_per_block);
    printer_.print_positions("smaller(row, rows - 1)", outer_);
    for (std::int64_t part = 0; part < held_parts_; ++part) {
      printer_.set_part(fmt::format("_{}", part));
      source_.line("const u32 at_{} = member + {};", part, part * group_);
      printer_.print_positions(fmt::format("{} ? at_{} : 0", exists(part), part), row_);
    }
    if (loads_early_ && held_parts_ * width_ <= kMostEarlyElements) print_plain_loads(true);
    source_.line("wait_for_inputs(a);");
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
    KernelSpec spec = source_.finish({{"fused", ceil_div(rows, rows_per_block), threads_}});
    // With many blocks in flight, the cache bounds how many loads can be under way.
    spec.wants_cache = !loads_early_;
    return spec;
  }

 private:
  bool is_across_rows() const { return axis_ < std::ssize(outer_); }

  std::string exists(std::int64_t part) const {
    return (part + 1) * group_ <= length_.value()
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
                 counter_type(length_), source_.size(length_), group_);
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
      if (carries) source_.line("if (at / {} % 64 == 0) {}", group_, carry);
      source_.line("if ({0}) EACH(v, {1}) {2}[v % {3}] = {2}_combine({2}[v % {3}], {4});", is_there,
                   is_across_rows() ? totals : width_, total, totals,
                   printer_.value(own.operands[0]));
    });
    if (carries) source_.line("EACH(v, {1}) {0}[v] += {0}_carried[v];", total, totals);
    if (!is_across_rows()) {
      source_.line("{0}[0] = reduce_neighbours<{1}>({0}[0], {0}_combine);", total, group_);
    } else if (group_ > 1) {
      source_.line("reduce_strided<{1}, {2}>({0}, {0}_combine, shared);", total, group_,
                   threads_ / group_);
    }
    source_.line("const auto& {} = {}{};", printer_.name(step), total,
                 printer_.is_vector(step) ? "" : "[0]");
    printer_.declare(step);
  }

  const Layer& layer_;
  const Program& program_;
  Source source_;
  int axis_;
  std::int64_t width_;
  std::int64_t group_;
  std::int64_t threads_;
  /// Whether constants load while the kernel before finishes, at a cost in registers.
  bool loads_early_;
  StepPrinter printer_;
  Axes outer_;
  Axes row_;
  Dim length_;
  /// How many vectors of its row each thread keeps in registers; 0 if it reads them for each use.
  std::int64_t held_parts_ = 0;
};

// The axis that the largest load walks in steps of one, if any.
std::optional<int> contiguous_axis(const Layer& layer, const Sizes& typical) {
  std::optional<int> best;
  std::int64_t most = 0;
  for (const Instruction& step : layer.program->steps) {
    if (step.kind != Kind::load) continue;
    const Ints strides = evaluate(step.affine.strides, typical);
    const auto unit = std::ranges::find(strides.rbegin(), strides.rend(), 1);
    const std::int64_t size = product(layer.inputs[step.input].shape).evaluate(typical);
    if (unit == strides.rend() || size <= most) continue;
    best = static_cast<int>(strides.rend() - unit) - 1;
    most = size;
  }
  return best;
}

std::int64_t natural_width(const Layer& layer, int axis) {
  std::int64_t narrowest = width_of(layer.outputs.back().dtype);
  for (const Operand& input : layer.inputs) narrowest = std::min(narrowest, width_of(input.dtype));
  return widest_vector(layer.program->extents[axis], narrowest <= 2 ? 8 : 16 / narrowest);
}

Configs list(const Layer& layer, const TacticContext& context, const Target& target) {
  if (layer.anchor) return {};
  const Program& program = *layer.program;
  const int last = program.rank() - 1;
  const int first_row_axis = program.rank() - program.row_axes;
  const std::optional<int> contiguous = contiguous_axis(layer, context.typical);
  const Ints extents = evaluate(program.extents, context.typical);
  const std::int64_t length = element_count(std::span(extents).subspan(first_row_axis));
  const std::int64_t rows = element_count(std::span(extents).first(first_row_axis));
  const auto config = [&](int axis, std::int64_t width, std::int64_t group, std::int64_t threads) {
    const bool is_one_wave =
        rows * group / (axis < first_row_axis ? width : 1) <= 512 * target.multiprocessors;
    return TacticConfig{{},
                        {{"axis", axis},
                         {"width", width},
                         {"group", group},
                         {"threads", threads},
                         {"early", is_one_wave}}};
  };

  if (program.row_axes == 0) {
    Configs configs{config(last, natural_width(layer, last), 1, rows < 1 << 18 ? 128 : 256)};
    if (contiguous && *contiguous != last && extents[last] > 8 && extents[*contiguous] > 8) {
      configs.push_back(configs[0]);
      configs.back().parameters["across"] = *contiguous;
    }
    return configs;
  }

  const bool is_across_rows = contiguous == first_row_axis - 1 && extents[first_row_axis - 1] >= 8;
  const int axis = is_across_rows ? first_row_axis - 1 : last;
  const std::int64_t width =
      std::min(natural_width(layer, axis), std::int64_t{is_across_rows ? 4 : 8});
  const std::int64_t vectors = std::max<std::int64_t>(is_across_rows ? length : length / width, 1);
  const std::int64_t teams = std::max<std::int64_t>(is_across_rows ? rows / width : rows, 1);
  // With many rows a thread does best with a few vectors; with few, the chip needs every thread.
  const double filling =
      static_cast<double>(target.multiprocessors) * 512 / static_cast<double>(teams);
  const double ideal =
      std::min(static_cast<double>(vectors), std::max(static_cast<double>(vectors) / 3, filling));
  std::vector<std::pair<double, TacticConfig>> costed;
  for (const std::int64_t group : {1, 2, 4, 8, 16, 32, 64, 96, 128, 256, 512, 1024}) {
    if (group >= 2 * vectors || (is_across_rows && group > 32)) continue;
    const double waste =
        static_cast<double>(round_up(vectors, group)) / static_cast<double>(vectors);
    const std::int64_t threads =
        is_across_rows ? std::clamp<std::int64_t>(16 * group, 128, 256)
                       : round_up(teams < 4 * target.multiprocessors ? 32 : 128, group);
    costed.emplace_back(std::abs(std::log2(static_cast<double>(group) / ideal)) + waste,
                        config(axis, width, group, threads));
  }
  return cheapest(std::move(costed), 3, context);
}

KernelSpec generate_program(const Layer& layer, const TacticConfig& config,
                            const Target& /*target*/) {
  return ProgramKernel(layer, config).generate();
}

}  // namespace

const KernelFamily kProgramFamily{"fused", list, generate_program};

}  // namespace tinforge::cuda
