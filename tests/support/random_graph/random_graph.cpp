#include "support/random_graph/random_graph.hpp"

#include <cmath>

#include "support/random_graph/generator.hpp"
#include "support/tactic_check.hpp"

namespace tinforge::test {

using enum DataType;

Generator::Generator(unsigned seed) : b_(float32, seed) {
  for (int run = 0; run < 2; ++run) {
    sizes_.push_back({{"n", one_of({1, 1, 2, 2, 3, 4, 5, 8, run == 0 ? 2 : 0})},
                      {"m", one_of({1, 2, 3, 7, 8, 16, 17, 33, run == 0 ? 4 : 0})}});
  }
  if (chance(0.15)) storage_type_ = one_of({float16, bfloat16});
}

RandomGraph Generator::generate(int most_steps) {
  Shape shape;
  do {
    shape.resize(one_of({0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5}));
    std::ranges::generate(shape, [&] { return some_dim(); });
  } while (!fits(shape));
  items_.push_back(fresh(chance(0.45)  ? float32
                         : chance(0.4) ? float16
                                       : some_type(),
                         shape, false));
  const int steps = std::min(most_steps, 1 + below(14));
  for (int step = 0; step < steps; ++step) {
    used_.clear();
    const std::optional<Item> next = apply_step(take(chance(0.7) ? last() : below(last() + 1)));
    if (!next || !fits(next->value.shape())) continue;
    for (const int index : used_) items_[index].is_used = chance(0.9);
    items_.push_back(tamed(*next));
  }
  std::vector<Tolerance> tolerances;
  for (const Item& item : items_) {
    if (item.is_used) continue;
    b_.out(item.value);
    tolerances.push_back({item.allowance, item.allowance * item.scale});
  }
  return {b_.done(), sizes_, storage_type_, tolerances, steps};
}

Item Generator::take(int index) {
  used_.push_back(index);
  return items_[index];
}

Item Generator::fresh(DataType type, const Shape& shape, bool may_be_constant) {
  const Range range = is_float(type) ? kExactRange : usual_range(type);
  if (may_be_constant && is_static(shape) && chance(0.6)) {
    return {b_.constant(random_tensor(type, evaluate(shape), range, b_.random()))};
  }
  Shape plain = shape;
  for (Dim& dim : plain) dim = dim.is_constant() || dim.as_symbol() ? dim : 1;
  return {b_.broadcast_to(b_.in(type, plain, range), shape)};
}

Item Generator::partner(const Item& x, DataType type) {
  Shape shape = x.value.shape();
  for (int tries = 0; tries < 4; ++tries) {
    const int index = below(last() + 1);
    const Shape& other = items_[index].value.shape();
    const auto broadcasts = [](const Dim& from, const Dim& to) { return from == 1 || from == to; };
    if (items_[index].value.dtype() == type && other.size() <= shape.size() &&
        std::equal(other.rbegin(), other.rend(), shape.rbegin(), broadcasts)) {
      return take(index);
    }
  }
  for (Dim& dim : shape) dim = chance(0.4) ? 1 : dim;
  if (chance(0.3)) shape.erase(shape.begin(), shape.begin() + below(std::ssize(shape) + 1));
  return fresh(type, shape);
}

Item Generator::moved(Item x, Value value, const Item& other) {
  return {value, x.is_exact && other.is_exact, std::max(x.scale, other.scale),
          std::max(x.allowance, other.allowance)};
}

Item Generator::computed(const Item& x, Value value, double scale, const Item& other) const {
  Item result = moved(x, value, other);
  if (!is_float(value.dtype())) return {value};
  const DataType stored =
      value.dtype() == float32 ? storage_type_.value_or(float32) : value.dtype();
  return {value, false, scale, std::max(result.allowance, rounding_allowance(stored))};
}

Item Generator::tamed(const Item& x) {
  if (x.scale <= 8 || !is_float(x.value.dtype())) return x;
  const double factor = std::exp2(-std::ceil(std::log2(x.scale / 2)));
  return computed(x, b_.mul(x.value, factor), x.scale * factor);
}

Step Generator::apply_step(const Item& x) {
  using Method = Step (Generator::*)(const Item&);
  if (is_float(x.value.dtype()) && chance(0.25)) {
    return (this->*one_of<Method>({&Generator::written_attention, &Generator::written_attention,
                                   &Generator::written_attention, &Generator::written_norm,
                                   &Generator::written_gelu, &Generator::power,
                                   &Generator::scaled_matmul, &Generator::stacked_matmuls,
                                   &Generator::rounding_idiom, &Generator::sibling_matmuls,
                                   &Generator::quantized_matmul, &Generator::image_convolution}))(
        x);
  }
  if (x.value.rank() == 0 || chance(0.4)) {
    return (this->*one_of<Method>({&Generator::unary, &Generator::binary, &Generator::binary,
                                   &Generator::choose, &Generator::convert, &Generator::expand}))(
        x);
  }
  if (chance(0.15)) {
    return (
        this->*one_of<Method>({&Generator::assign, &Generator::assign, &Generator::sliding_windows,
                               &Generator::stacked_trips, &Generator::skew}))(x);
  }
  return (this->*one_of<Method>({&Generator::transpose, &Generator::transpose, &Generator::reshape,
                                 &Generator::reshape, &Generator::slice, &Generator::pad,
                                 &Generator::concat, &Generator::gather, &Generator::reduce,
                                 &Generator::reduce, &Generator::normalize, &Generator::matmul,
                                 &Generator::matmul, &Generator::window, &Generator::window,
                                 &Generator::attend, &Generator::sequence}))(x);
}

RandomGraph random_graph(unsigned seed, int most_steps) {
  return Generator(seed).generate(most_steps);
}

}  // namespace tinforge::test
