#include "frontend/onnx/import/call.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/onnx/import/scope.hpp"
#include "frontend/onnx/syntax.hpp"

namespace tinforge::importer {
namespace {

template <class Element>
const Element& single(const std::vector<Element>& list, std::string_view name) {
  if (list.size() != 1) fail<ModelError>("attribute '{}' must be a single value", name);
  return list[0];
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

const syntax::Attribute* Call::find(std::string_view name) const {
  const auto found = std::ranges::find(node_.attributes, name, &syntax::Attribute::name);
  if (found == node_.attributes.end()) return nullptr;
  const auto* reference = std::get_if<syntax::Attribute::Reference>(&found->value);
  return reference == nullptr ? &*found : scope_.argument(reference->name);
}

template <class Kind>
const Kind& Call::get(std::string_view name, std::string_view kind) const {
  const syntax::Attribute* attribute = find(name);
  if (attribute == nullptr) fail<ModelError>("attribute '{}' is missing", name);
  const auto* value = std::get_if<Kind>(&attribute->value);
  if (value == nullptr) fail<ModelError>("attribute '{}' must hold {}", name, kind);
  return *value;
}

std::int64_t Call::integer(std::string_view name) const {
  return single(get<Ints>(name, "an integer"), name);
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
  return single(get<std::vector<std::string>>(name, "text"), name);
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
  return has(name) ? get<Ints>(name, "integers") : Ints();
}

std::vector<double> Call::reals(std::string_view name) const {
  if (!has(name)) return {};
  // Python's helpers store `alpha=1` as an integer.
  if (const auto* whole = std::get_if<Ints>(&find(name)->value)) {
    return {whole->begin(), whole->end()};
  }
  return get<std::vector<double>>(name, "numbers");
}

std::vector<std::string> Call::texts(std::string_view name) const {
  return has(name) ? get<std::vector<std::string>>(name, "text") : std::vector<std::string>();
}

const Tensor& Call::tensor(std::string_view name) const {
  return get<syntax::StoredTensor>(name, "a tensor").value();
}

Ints Call::fixed_list(std::string_view name, int input) const {
  return has(input) ? fixed_integers((*this)[input], fmt::format("the {}", name)) : integers(name);
}

Shape Call::size_list(std::string_view name, int input) const {
  return has(input) ? read_sizes((*this)[input]) : to_shape(integers(name));
}

Items Call::run(std::string_view name, Region& region, const Items& inputs,
                const Exprs& trips) const {
  const auto& graph = get<std::shared_ptr<const syntax::Graph>>(name, "a graph");
  return Scope(scope_, *graph, region, trips).run(inputs);
}

}  // namespace tinforge::importer
