#include "frontend/onnx/import/call.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/onnx/import/scope.hpp"

namespace tinforge::importer {
namespace {

template <class Element>
const Element& single(const std::vector<Element>& list, std::string_view name) {
  if (list.size() != 1) fail<ModelError>("attribute '{}' must be a single value", name);
  return list[0];
}

using Kind = edit::Attribute::Kind;

const edit::Attribute& attribute_of(const Call& call, std::string_view name, Kind kind,
                                    std::string_view content) {
  const edit::Attribute* attribute = call.find(name);
  if (attribute == nullptr) fail<ModelError>("attribute '{}' is missing", name);
  if (attribute->kind != kind) fail<ModelError>("attribute '{}' must hold {}", name, content);
  return *attribute;
}

}  // namespace

Exprs Sequence::listed() const {
  if (!stacked) return elements;
  const std::int64_t count = fixed_size(stacked.region(), length(), "the length of the sequence");
  if (count > kLongestList) {
    fail<UnsupportedError>("the sequence has {} tensors; the limit is {}", count, kLongestList);
  }
  Exprs list;
  for (std::int64_t i = 0; i < count; ++i) list.push_back(stacked.at(0, i));
  return list;
}

Expr Sequence::uniform() const {
  const auto is_like_first = [&](Expr x) { return x.value().type() == elements[0].value().type(); };
  if (elements.empty() || !std::ranges::all_of(elements, is_like_first)) return stacked;
  return stack(elements, 0);
}

Item::Item(Sequence value) : sequence(std::make_shared<const Sequence>(std::move(value))) {}

Item Item::blocked() {
  Item item;
  item.is_blocked = true;
  return item;
}

Item Item::within(Region& region) const {
  if (tensor) return region.local(tensor);
  if (sequence == nullptr) return *this;
  Sequence moved = *sequence;
  for (Expr& element : moved.elements) element = region.local(element);
  if (moved.stacked) moved.stacked = region.local(moved.stacked);
  return Item(std::move(moved));
}

Exprs tensors_of(const Items& outputs, std::size_t count) {
  Exprs tensors;
  for (const Item& output : outputs) {
    if (output.tensor) tensors.push_back(output.tensor);
  }
  if (outputs.size() != count || tensors.size() != count) {
    fail<ModelError>("its graph must give {} tensors", count);
  }
  return tensors;
}

Region& Call::region() const { return scope_.region(); }

std::int64_t Call::opset() const { return scope_.opset(); }

bool Call::exact_reshapes() const { return scope_.exact_reshapes(); }

const Exprs& Call::trips() const { return scope_.trips(); }

Expr Call::operator[](int input) const {
  if (input < 0 || !has(input)) fail<ModelError>("input {} is missing", input);
  if (inputs_[input].sequence) fail<ModelError>("input {} is a sequence, not a tensor", input);
  return inputs_[input].tensor;
}

Exprs Call::tensors(int first) const {
  Exprs all;
  for (int input = first; input < input_count(); ++input) all.push_back((*this)[input]);
  return all;
}

const Sequence& Call::sequence(int input) const {
  if (has(input) && inputs_[input].sequence) return *inputs_[input].sequence;
  fail<ModelError>("input {} must be a sequence", input);
}

int Call::output_count() const { return static_cast<int>(node_.outputs.size()); }

bool Call::wants(int output) const {
  return output < output_count() && !node_.outputs[output].empty();
}

const edit::Attribute* Call::find(std::string_view name) const {
  const edit::Attribute* found = node_.find(name);
  return found == nullptr || found->reference.empty() ? found : scope_.argument(found->reference);
}

std::int64_t Call::integer(std::string_view name) const {
  return single(attribute_of(*this, name, Kind::integers, "an integer").integers, name);
}

std::int64_t Call::integer(std::string_view name, std::int64_t fallback) const {
  return has(name) ? integer(name) : fallback;
}

std::int64_t Call::positive(std::string_view name, std::int64_t fallback) const {
  const std::int64_t value = fallback > 0 ? integer(name, fallback) : integer(name);
  if (value < 1 || value > (1 << 30)) {
    fail<ModelError>("attribute '{}' must be from 1 to 2^30, not {}", name, value);
  }
  return value;
}

bool Call::flag(std::string_view name, bool fallback) const {
  return has(name) ? integer(name) != 0 : fallback;
}

int Call::axis(std::int64_t fallback, int rank) const {
  return normal_axis(integer("axis", fallback), rank);
}

double Call::real(std::string_view name, double fallback) const {
  return has(name) ? single(reals(name), name) : fallback;
}

DataType Call::type(std::string_view name) const { return syntax::element_type(integer(name)); }

DataType Call::type(std::string_view name, DataType fallback) const {
  return integer(name, 0) == 0 ? fallback : type(name);
}

std::string_view Call::text(std::string_view name) const {
  return single(attribute_of(*this, name, Kind::strings, "text").strings, name);
}

std::string_view Call::choice(std::string_view name,
                              std::initializer_list<std::string_view> options) const {
  if (!has(name) || text(name).empty()) return *options.begin();
  if (std::ranges::count(options, text(name)) == 0) {
    fail<UnsupportedError>("attribute '{}' is '{}', not one of {}", name, text(name),
                           fmt::join(options.begin(), options.end(), ", "));
  }
  return text(name);
}

Ints Call::integers(std::string_view name) const {
  return has(name) ? attribute_of(*this, name, Kind::integers, "integers").integers : Ints();
}

std::vector<double> Call::reals(std::string_view name) const {
  if (!has(name)) return {};
  // Python's helpers store `alpha=1` as an integer.
  if (const edit::Attribute& given = *find(name); given.kind == Kind::integers) {
    return {given.integers.begin(), given.integers.end()};
  }
  const std::vector<float>& floats = attribute_of(*this, name, Kind::floats, "numbers").floats;
  return {floats.begin(), floats.end()};
}

std::vector<std::string> Call::texts(std::string_view name) const {
  return has(name) ? attribute_of(*this, name, Kind::strings, "text").strings
                   : std::vector<std::string>();
}

const Tensor& Call::tensor(std::string_view name) const {
  return scope_.index().tensor(attribute_of(*this, name, Kind::tensor, "a tensor"));
}

Ints Call::fixed_list(std::string_view name, int input) const {
  return has(input) ? fixed_integers((*this)[input], fmt::format("the {}", name)) : integers(name);
}

Shape Call::size_list(std::string_view name, int input) const {
  return has(input) ? read_sizes((*this)[input]) : to_shape(integers(name));
}

Items Call::run(std::string_view name, Region& region, const Items& inputs,
                const Exprs& trips) const {
  const edit::Graph& graph = attribute_of(*this, name, Kind::graph, "a graph").graphs[0];
  return Scope(scope_, graph, region, trips).run(inputs);
}

const std::vector<edit::Declaration>& Call::inputs_of(std::string_view name) const {
  return scope_.index().inputs(attribute_of(*this, name, Kind::graph, "a graph").graphs[0]);
}

}  // namespace tinforge::importer
