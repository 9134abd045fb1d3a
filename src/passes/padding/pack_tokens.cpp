// Padding removal, as in ByteTransformer: tokens are packed once, row-wise layers run on the packed
// rows, and attention takes each sequence's span. Each run finds the spans from the model's own
// masks. A span holds every token that is read, that a mask shows or makes NaN, or whose features
// are not tame; and the whole sequence if one of those sees no key. It assumes that layers keep the
// other tokens' tame features finite, since zero times a NaN there would have reached the outputs.

#include "passes/padding/pack_tokens.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <tuple>

#include "base/log.hpp"
#include "ir/composites.hpp"
#include "passes/canonical.hpp"
#include "passes/padding/token_flow.hpp"

namespace tinforge {
namespace {

// Older exports mask with -10000. Only the user's word makes that padding.
constexpr double kPermittedGap = -5000;
// With fewer tokens, reading the weights takes the time.
constexpr std::int64_t kFewestTokensToPack = 32;

// Finding the spans takes a GPU some twenty launches.
constexpr std::int64_t kFewestTokensToPackOnDevice = 4096;

bool pays(const Dim& tokens, DataType type, const PassOptions& options) {
  if (!options.capabilities.reads_sizes_on_device)
    return tokens.upper_bound() >= kFewestTokensToPack;
  SymbolSet symbols;
  tokens.collect_symbols(symbols);
  Sizes sizes = options.typical;
  for (const std::string& name : symbols) sizes.try_emplace(name, 1);
  // The libraries that run float32 matmuls cannot read a size.
  return (is_half(type) || options.precision.storage_type) &&
         tokens.evaluate(sizes) >= kFewestTokensToPackOnDevice;
}

class TokenPacker final : public CanonicalBuilder {
 public:
  TokenPacker(const Graph& old, const TokenGrid& grid, const PassOptions& options)
      : old_(old),
        grid_(grid),
        flow_(old, grid, options.zeroes_padding),
        uses_(count_uses(old)),
        whole_(old.nodes.size()),
        packed_(old.nodes.size()),
        zeroes_padding_(options.zeroes_padding) {
    const auto is_packable_attention = [&](const auto& node) {
      return is_any<op::Attention>(node->op) && flow_.can_pack(*node);
    };
    const auto first = std::ranges::find_if(old.nodes, is_packable_attention);
    packs_ = options.capabilities.packs_tokens && first != old.nodes.end() &&
             pays(grid.sequences * grid.length, (*first)->outputs[0].dtype, options);
  }

  bool has_effect() const { return packs_ || zeroes_padding_; }

  Graph run() {
    graph().checks = old_.checks;
    graph().assumes_equal_sizes = old_.assumes_equal_sizes;
    for (const Port& port : old_.inputs) {
      set_sources(port.value.node().sources);
      whole_[port.value.node().id] = {input(port.name, port.value.type())};
    }
    const std::vector<bool> is_first = nodes_before_packing();
    for (const bool first : {true, false}) {
      if (!first) find_tokens();
      for (const auto& node : old_.nodes) {
        if (uses_[node->id] == 0 || is_first[node->id] != first || is_any<op::Input>(node->op))
          continue;
        set_sources(node->sources);
        is_packed(*node) ? copy_packed(*node) : copy_whole(*node);
      }
    }
    for (const Port& port : old_.outputs) {
      set_sources(port.value.node().sources);
      output(port.name, output_for(port.value));
    }
    return finish();
  }

 private:
  bool is_packed(const Node& node) const { return packs_ && flow_.can_pack(node); }

  // Calls `visit` on each early operand that has tokens.
  void each_early_entry(const auto& visit) const {
    for (const auto& node : old_.nodes) {
      for (int i = 0; flow_.of(*node).axes && i < std::ssize(node->inputs); ++i) {
        if (flow_.takes_tokens(*node, i) && flow_.of(node->inputs[i].node()).is_early)
          visit(*node, i);
      }
    }
  }

  // What the spans are found from, and the early nodes that came before any packed one.
  std::vector<bool> nodes_before_packing() const {
    std::vector<bool> is_first(old_.nodes.size());
    const auto take_early_operands = [&](const Node& node) {
      for (const Value& x : node.inputs) {
        if (flow_.of(x.node()).is_early) is_first[x.node().id] = true;
      }
    };
    bool has_begun = false;
    for (const auto& node : old_.nodes) {
      const TokenFlow::Facts& own = flow_.of(*node);
      has_begun |= !own.is_early;
      if (own.is_early && (!has_begun || is_host_step(node->op))) is_first[node->id] = true;
      if (own.axes) take_early_operands(*node);
    }
    for (const TokenFlow::PartialRead& read : flow_.partial_reads())
      take_early_operands(*read.reader);
    for (const auto& node : std::views::reverse(old_.nodes)) {
      if (is_first[node->id]) take_early_operands(*node);
    }
    return is_first;
  }

  // Flags are float32 here, whose reductions are the quickest.
  Value flag(Value condition) { return cast(condition, DataType::float32); }
  Value no_flags() {
    return broadcast_to(reshape(scalar(DataType::float32, 0), {1, 1}),
                        {grid_.sequences, grid_.length});
  }
  Value either(Value a, Value b) { return binary(Opcode::max, a, b); }
  Value is_set(Value flags) { return binary(Opcode::less, scalar(flags.dtype(), 0), flags); }
  Value is_within(Value positions, Value first, Value end) {
    return binary(Opcode::bit_and, binary(Opcode::less_equal, first, positions),
                  binary(Opcode::less, positions, end));
  }

  Value spread_over_tokens(Value x, const TokenAxes& axes, const Shape& full) {
    Shape shape = x.shape();
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axes.holds(axis)) shape[axis] = full[axis];
    }
    return broadcast_to(x, shape);
  }

  // Whether each token has a flag set, as [sequences, length].
  Value by_token(Value flags, const TokenAxes& axes, const Shape& full) {
    const Value rows = tokens_first(*this, grid_, axes, spread_over_tokens(flags, axes, full));
    return reshape(reduce(ReduceKind::max, rows, {1, 2, 3}), {grid_.sequences, grid_.length});
  }

  Value flags_of(const TokenFlow::PartialRead& read) {
    const Node& node = *read.reader;
    const Value x = node.inputs[read.operand];
    const int axis = flow_.of(x.node()).axes->token.axis;
    if (const auto* slice = std::get_if<op::Slice>(&node.op)) {
      const Dim& start = slice->starts[axis];
      const Dim end = start + (slice->shape[axis] - 1) * slice->steps[axis] + 1;
      return flag(is_within(iota(x.dim(axis), axis, x.rank()), size_value(start), size_value(end)));
    }
    if (is_any<op::Gather>(node.op)) {
      const Dim count = product(node.inputs[1].shape());
      const auto column = [&](double value, const Dim& size) {
        return broadcast_to(reshape(scalar(DataType::float32, value), {1, 1}), {size, 1});
      };
      Shape shape(x.rank(), 1);
      shape[axis] = x.dim(axis);
      return reshape(
          emit(op::Scatter{},
               {column(0, x.dim(axis)), reshape(whole(node.inputs[1]), {count}), column(1, count)}),
          shape);
    }
    if (is_pointwise(node.output(), Opcode::select)) {
      const Value condition = whole(node.inputs[0]);
      return flag(read.operand == 1 ? condition : unary(Opcode::bit_not, condition));
    }
    const Value counts = flag(cast(whole(node.inputs[1 - read.operand]), DataType::boolean));
    if (!is_any<op::MatMul>(node.op)) return counts;
    Axes order = identity_order(x.rank());
    std::swap(order[axis], order[axis + 1]);
    return transpose(reduce(ReduceKind::max, counts, {axis}), order);
  }

  // Flags of tokens as queries, [sequences, length].
  struct Queries {
    Value sees_nothing;
    Value gives_nan;
  };

  void read_mask(const Node& attention, Queries& queries) {
    const double gap = zeroes_padding_ ? kPermittedGap : kHiddenMaskGap;
    const Value mask = whole(attention.inputs[operand::kMask]);
    set_sources(attention.inputs[operand::kMask].node().sources);
    const Value values = unpack_mask(*this, mask).values;
    const Value peak = reduce(ReduceKind::max, values, {3});
    const auto note = [&](Value& flags, Value more, const Axes& axes, int kept) {
      flags = either(flags,
                     reshape(reduce(ReduceKind::max, more, axes), {mask.dim(0), mask.dim(kept)}));
    };
    const Value sees = binary(Opcode::less, scalar(DataType::float32, gap), peak);
    const Value is_hidden = binary(Opcode::less_equal, sub(values, peak), gap);
    Value& shown = shown_by_mask_[attention.inputs[operand::kMask].node().id];
    if (!shown) shown = no_flags();
    note(shown, select(is_hidden, scalar(DataType::float32, 0), flag(sees)), {1, 2}, 3);
    note(queries.sees_nothing, flag(unary(Opcode::bit_not, sees)), {1}, 2);
    const auto& kind = std::get<op::Attention>(attention.op);
    if (zeroes_padding_ || kind.zeroes_nan_rows) return;
    const Value harmful = kind.zeroes_hidden_rows ? binary(Opcode::max, peak, 0) : peak;
    note(queries.gives_nan, flag(unary(Opcode::is_nan, sub(harmful, harmful))), {1}, 2);
  }

  void find_tokens() {
    Queries queries{no_flags(), no_flags()};
    std::set<std::tuple<int, int, bool, bool>> seen;
    for (const auto& node : old_.nodes) {
      const auto* attention = std::get_if<op::Attention>(&node->op);
      if (attention != nullptr && flow_.of(*node).axes &&
          seen.emplace(node->inputs[operand::kMask].node().id, node->inputs[operand::kMask].index(),
                       attention->zeroes_nan_rows, attention->zeroes_hidden_rows)
              .second) {
        read_mask(*node, queries);
      }
    }
    if (!packs_) return;
    Value is_needed = queries.gives_nan;
    for (const Value& shown : std::views::values(shown_by_mask_))
      is_needed = either(is_needed, shown);
    for (const TokenFlow::PartialRead& read : flow_.partial_reads()) {
      const Value x = read.reader->inputs[read.operand];
      is_needed = either(is_needed, by_token(flags_of(read), *flow_.of(x.node()).axes, x.shape()));
    }
    Values checked;
    each_early_entry([&](const Node& node, int operand) {
      const Value x = node.inputs[operand];
      if (zeroes_padding_ || !is_float(x.dtype()) || x.node().is_foldable ||
          std::ranges::count(checked, x) > 0)
        return;
      checked.push_back(x);
      const Value is_tame = binary(
          Opcode::less, unary(Opcode::abs, cast(whole(x), DataType::float32)), kTameMagnitude);
      is_needed =
          either(is_needed, by_token(flag(unary(Opcode::bit_not, is_tame)),
                                     *flow_.of(node).operand_axes, full_shape(node, operand)));
    });
    find_spans(is_set(is_needed), is_set(queries.sees_nothing));
  }

  void find_spans(Value is_needed, Value sees_nothing) {
    const Value zero = integer(DataType::int64, 0);
    const Value length = size_value(grid_.length);
    const Value positions = iota(grid_.length, 1, 2);
    Value end =
        binary(Opcode::max,
               reduce(ReduceKind::max, select(is_needed, add(positions, 1), zero), {1}), zero);
    Value first = binary(Opcode::min,
                         reduce(ReduceKind::min, select(is_needed, positions, length), {1}), end);
    const Value needs_all =
        reduce(ReduceKind::max,
               binary(Opcode::bit_and, is_within(positions, first, end), sees_nothing), {1});
    first = select(needs_all, zero, first);
    end = select(needs_all, length, end);
    const Value counts = sub(end, first);
    const Value starts = sub(emit(op::Cumulative{ReduceKind::sum, 0}, {counts}), counts);
    spans_ = concat({starts, first, counts}, 1);

    const Dim all = grid_.sequences * grid_.length;
    emit_all(op::ReadSizes{{to_string(tokens_)}, {all}},
             {reshape(reduce(ReduceKind::sum, counts, {0}), {1})});
    // Padded tokens share a spare row, past any that packing could need.
    row_of_token_ = reshape(select(is_within(positions, first, end),
                                   add(sub(positions, first), starts), size_value(all)),
                            {all});
    const Value tokens = emit(op::Scatter{}, {broadcast_to(reshape(zero, {1, 1}), {all + 1, 1}),
                                              row_of_token_, reshape(iota(all), {all, 1})});
    token_of_row_ = reshape(slice(tokens, 0, 0, tokens_), {tokens_});
  }

  // The operand's shape, had it not been left to broadcast along the token axes.
  static Shape full_shape(const Node& node, int operand) {
    return is_any<op::Pointwise>(node.op) ? node.outputs[0].shape : node.inputs[operand].shape();
  }

  Value whole(Value old) {
    Values& results = whole_[old.node().id];
    if (!results.empty()) return results[old.index()];
    const TokenAxes& axes = *flow_.of(old.node()).axes;
    const Value rows =
        packed_rows(*this, grid_, axes, packed_[old.node().id], old.shape(), tokens_);
    const Dim missing = grid_.sequences * grid_.length + 1 - tokens_;
    const Value padded = pad(rows, Shape(4, 0), {missing, 0, 0, 0}, scalar(old.dtype(), 0));
    return results.emplace_back(
        from_tokens_first(*this, grid_, axes, gather(padded, row_of_token_, 0), old.shape()));
  }

  Value packed_operand(const Node& node, int operand) {
    const Value old = node.inputs[operand];
    if (is_packed(old.node())) return packed_[old.node().id];
    const TokenAxes& axes = *flow_.of(node).operand_axes;
    const Value x = spread_over_tokens(whole(old), axes, full_shape(node, operand));
    const Value rows = gather(tokens_first(*this, grid_, axes, x), token_of_row_, 0);
    return from_packed_rows(*this, grid_, axes, rows, x.shape());
  }

  void copy_whole(const Node& node) {
    Values operands;
    for (const Value& x : node.inputs) operands.push_back(whole(x));
    whole_[node.id] = emit_all(node.op, std::move(operands));
  }

  void copy_packed(const Node& node) {
    Values operands;
    for (int i = 0; i < std::ssize(node.inputs); ++i)
      operands.push_back(flow_.takes_tokens(node, i) ? packed_operand(node, i)
                                                     : whole(node.inputs[i]));
    Op operation = node.op;
    std::visit(
        [&]<class Kind>(Kind& kind) {
          if constexpr (requires { kind.shape; })
            kind.shape = packed_shape(grid_, *flow_.of(node).axes, kind.shape, tokens_);
          if constexpr (std::is_same_v<Kind, op::Attention>) {
            kind.is_packed = true;
            operands.push_back(spans_);
          }
        },
        operation);
    packed_[node.id] = emit(std::move(operation), std::move(operands));
  }

  Value output_for(Value old) {
    const TokenFlow::Facts& own = flow_.of(old.node());
    if (!zeroes_padding_ || own.attention == nullptr) return whole(old);
    std::set<int> masks;
    for (const Node* layer = own.attention; layer != nullptr;
         layer = flow_.of(layer->inputs[0].node()).attention)
      masks.insert(layer->inputs[operand::kMask].node().id);
    Value is_shown = no_flags();
    for (const int mask : masks) is_shown = either(is_shown, shown_by_mask_.at(mask));
    const Value rows = tokens_first(*this, grid_, *own.axes, whole(old));
    const Value is_kept = reshape(is_set(is_shown), {rows.dim(0), 1, 1, 1});
    return from_tokens_first(*this, grid_, *own.axes, select(is_kept, rows, scalar(old.dtype(), 0)),
                             old.shape());
  }

  const Graph& old_;
  TokenGrid grid_;
  TokenFlow flow_;
  std::vector<int> uses_;
  /// For each old node, its results with their padding, and its result without.
  std::vector<Values> whole_;
  Values packed_;
  bool zeroes_padding_;
  bool packs_;
  Dim tokens_ = Dim::symbol(kTokenCount);
  /// By each mask's node, whether any query that sees a key sees this one, as [sequences, length].
  std::map<int, Value> shown_by_mask_;
  Value spans_;
  Value row_of_token_;
  Value token_of_row_;
};

}  // namespace

Graph pack_tokens(Graph graph, const PassOptions& options) {
  if (!options.capabilities.packs_tokens && !options.zeroes_padding) return graph;
  const std::optional<TokenGrid> grid = TokenFlow::grid_of(graph);
  if (!grid && options.zeroes_padding)
    log(LogLevel::notice, "no self-attention has a mask from an input, so no padding is skipped");
  if (!grid) return graph;
  TokenPacker packer(graph, *grid, options);
  return packer.has_effect() ? packer.run() : std::move(graph);
}

}  // namespace tinforge
