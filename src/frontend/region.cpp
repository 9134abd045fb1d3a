#include "frontend/region.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "ir/folding.hpp"

namespace tinforge::importer {
namespace {

constexpr std::int64_t kMostSizes = 65536;

// An engine compiles again for each value of such an input, which suits settings but not data.
bool is_setting(const TensorType& type) {
  if (is_static(type.shape)) return product(type.shape).value() <= kMaxSizeValues;
  return type.shape.size() == 1;
}

SymbolSet symbols_of(const Shape& sizes) {
  SymbolSet symbols;
  for (const Dim& size : sizes) size.collect_symbols(symbols);
  return symbols;
}

bool shares_any(const auto& names, const SymbolSet& symbols) {
  return std::ranges::any_of(names,
                             [&](const std::string& name) { return symbols.contains(name); });
}

// For each symbol that a host step binds, the step's position.
std::map<std::string, int> binders_in(const Graph& graph, const Region& region) {
  std::map<std::string, int> binders;
  for (const auto& node : graph.nodes) {
    if (const auto* read = std::get_if<op::ReadSizes>(&node->op)) {
      for (const std::string& symbol : read->symbols) binders.emplace(symbol, node->id);
    }
    if (!is_any<op::If, op::Loop, op::Input>(node->op)) continue;
    for (const TensorType& type : node->outputs) {
      for (const Dim& size : type.shape) {
        if (size.as_symbol() && region.defines(size)) binders.emplace(to_string(size), node->id);
      }
    }
  }
  return binders;
}

// The sizes in an op's attributes that its values depend on.
Shape sizes_used_by(const Node& node) {
  if (const auto* sizes = std::get_if<op::SizeValues>(&node.op)) return sizes->values;
  if (node.outputs.empty() || is_any<op::Input, op::If>(node.op)) return {};
  Shape sizes = node.outputs[0].shape;
  if (const auto* slice = std::get_if<op::Slice>(&node.op)) {
    sizes.insert(sizes.end(), slice->starts.begin(), slice->starts.end());
  }
  return sizes;
}

// The tensors that a vector was concatenated from. A cast of the whole becomes a cast of each.
Exprs pieces_of(Expr x) {
  const auto* pointwise = x.value().as<op::Pointwise>();
  const bool is_cast = pointwise != nullptr && pointwise->opcode == Opcode::cast;
  const Value joined = is_cast ? x.value().input(0) : x.value();
  if (x.rank() != 1 || joined.as<op::Concat>() == nullptr) return {x};
  Exprs pieces;
  for (const Value& piece : joined.node().inputs) {
    pieces.push_back(x.region().wrap(piece).cast(x.dtype()));
  }
  return pieces;
}

}  // namespace

Region::Region(Region* parent)
    : Builder({.exact_broadcasts = parent->options().exact_broadcasts,
               .symbol_prefix =
                   fmt::format("{}{}.", parent->options().symbol_prefix, parent->children_++),
               .claims = parent->options().claims}),
      parent_(parent),
      depth_(parent->depth_ + 1) {
  set_sources(parent->sources());
}

Expr Region::local(Expr x) {
  if (&x.region() == this) return x;
  if (parent_ == nullptr) fail("internal error: a value is used outside its subgraph");
  const Value outer = parent_->local(x);
  Value& inner = local_by_outer_[{&outer.node(), outer.index()}];
  if (inner) return wrap(inner);
  if (outer.as<op::SizeValues>() != nullptr) {
    inner = emit(outer.node().op, {});
  } else if (auto known = constant_value(outer)) {
    inner = constant(std::move(*known));
  } else {
    inner = input(fmt::format("capture{}", captures_.size()), outer.type());
    captures_.push_back(outer);
    outer_by_input_[&inner.node()] = outer;
  }
  return wrap(inner);
}

Dim Region::named(const Dim& size, bool is_extent) {
  const auto [known, is_new] = symbol_by_size_.try_emplace(size.hash());
  if (is_new) {
    const std::string name = to_string(fresh_symbol());
    known->second =
        is_extent || provably_at_most(0, size) ? Dim::symbol(name) : Dim::signed_symbol(name);
    emit_all(op::ReadSizes{{name}, {size}}, {size_values({size})});
  }
  return known->second;
}

bool Region::defines(const Dim& size) const {
  return std::ranges::any_of(symbols_of({size}), [&](const std::string& symbol) {
    return symbol.starts_with(options().symbol_prefix);
  });
}

std::shared_ptr<const Graph> Region::close(const Exprs& outputs) {
  for (const Expr& result : outputs) {
    output(fmt::format("result{}", graph().outputs.size()), local(result));
  }
  if (graph().assumes_equal_sizes) parent_->note_assumption();
  return std::make_shared<const Graph>(finish());
}

Expr Region::zeros(DataType type, const Shape& shape) {
  return tensor(Tensor(type, {})).broadcast_to(shape);
}

Expr Region::positions(const Dim& count, int axis, int rank) {
  require(0, Relation::at_most, count, "a size cannot be negative");
  return wrap(iota(count, normal_axis(axis, rank), rank));
}

bool Region::trace(Values values, SymbolSet symbols, Blocked& found) {
  const std::map<std::string, int> binders = binders_in(graph(), *this);
  std::vector<bool> is_needed(graph().nodes.size());
  const auto need_binders = [&](const SymbolSet& names) {
    for (const std::string& name : names) {
      if (binders.contains(name)) is_needed[binders.at(name)] = true;
      symbols.insert(name);
    }
  };
  need_binders(SymbolSet(symbols));
  for (const Value& value : values) is_needed[value.node().id] = true;
  Values outer;
  for (const auto& node : std::views::reverse(graph().nodes)) {
    if (!is_needed[node->id]) continue;
    if (is_any<op::Loop, op::Entropy>(node->op)) return false;
    need_binders(symbols_of(sizes_used_by(*node)));
    // With its condition known, a branch is inlined, and the next import sees what is in it.
    const std::size_t inputs = is_any<op::If>(node->op) ? 1 : node->inputs.size();
    for (std::size_t i = 0; i < inputs; ++i) is_needed[node->inputs[i].node().id] = true;
    const auto* source = std::get_if<op::Input>(&node->op);
    if (source == nullptr) continue;
    if (parent_ == nullptr && is_setting(source->type)) {
      found.values.insert(source->name);
    } else if (outer_by_input_.contains(node.get())) {
      outer.push_back(outer_by_input_.at(node.get()));
    } else {
      return false;
    }
  }
  if (parent_ != nullptr) return parent_->trace(outer, symbols, found);
  for (const Port& port : graph().inputs) {
    if (shares_any(symbols_of(port.value.shape()), symbols)) found.shapes.insert(port.name);
  }
  return !found.values.empty() || !found.shapes.empty();
}

void Region::demand(const Values& values, const Shape& sizes, std::string_view what) {
  demand_if_possible(values, sizes, what);
  fail<UnsupportedError>("{} cannot depend on data that is computed at run time", what);
}

void Region::demand_if_possible(const Values& values, const Shape& sizes, std::string_view what) {
  Blocked found;
  if (!trace(values, symbols_of(sizes), found)) return;
  const bool needs_values = !found.values.empty();
  found.needs.push_back(
      fmt::format("only the {} of '{}' can tell {}", needs_values ? "value" : "shape",
                  fmt::join(needs_values ? found.values : found.shapes, "', '"), what));
  throw Blocked(std::move(found));
}

bool is_claimed(const Region& region, const Op& operation, const Exprs& inputs) {
  return region.options().claims.include(operation, {inputs.begin(), inputs.end()});
}

Exprs composite(Region& region, const Op& operation, const Exprs& inputs,
                const std::function<Exprs()>& formula) {
  if (!is_claimed(region, operation, inputs)) return formula();
  Values operands;
  for (const Expr& input : inputs) operands.push_back(region.local(input).value());
  Exprs results;
  for (const Value& result : region.emit_all(operation, operands))
    results.push_back(region.wrap(result));
  return results;
}

std::vector<std::optional<Dim>> known_elements(Expr x) {
  const std::int64_t count = fixed_size(x.region(), x.count(), "the number of sizes");
  if (is_opaque(x.dtype())) fail<ModelError>("sizes cannot be {}", x.dtype());
  if (count > kMostSizes) fail<UnsupportedError>("{} sizes are more than {}", count, kMostSizes);
  std::vector<std::optional<Dim>> elements;
  for (const Expr& piece : pieces_of(x)) {
    std::optional<Shape> known = known_sizes(piece);
    if (!known && piece.value().node().is_foldable) known = to_sizes(evaluate_constants(piece));
    if (known) elements.insert(elements.end(), known->begin(), known->end());
    if (!known) elements.resize(elements.size() + piece.count().value());
  }
  return elements;
}

Shape read_sizes(Expr x) {
  Shape sizes;
  for (const std::optional<Dim>& known : known_elements(x)) {
    // The builder reads each tensor once, however often it is asked.
    sizes.push_back(known ? *known : x.region().read_sizes(x)[sizes.size()]);
  }
  return sizes;
}

Dim read_size(Expr x) { return read_sizes(x.scalar()).at(0); }

Dim read_count(Expr x) { return max(read_size(x), 0); }

Exprs elements_of(Expr x) {
  if (fixed_size(x.region(), x.count(), "the number of values") > kMaxSizeValues) {
    fail<ModelError>("{} values are too many here", x.count());
  }
  Exprs elements;
  for (const Expr& piece : pieces_of(x)) {
    for (std::int64_t i = 0; i < piece.count().value(); ++i) {
      elements.push_back(piece.flat().at(0, i));
    }
  }
  return elements;
}

Tensor fixed_value(Expr x, std::string_view what) {
  if (is_opaque(x.dtype())) fail<ModelError>("{} cannot be {}", what, x.dtype());
  if (auto value = constant_value(x)) return std::move(*value);
  x.region().demand({x}, {}, what);
}

Ints fixed_integers(Expr x, std::string_view what) {
  return to_vector<std::int64_t>(fixed_value(x, what));
}

std::int64_t fixed_integer(Expr x, std::string_view what) {
  return fixed_integers(x.scalar(), what).at(0);
}

std::int64_t fixed_size(Region& region, const Dim& size, std::string_view what) {
  if (!size.is_constant()) region.demand({}, {size}, what);
  return size.value();
}

}  // namespace tinforge::importer
