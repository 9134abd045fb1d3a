#include "support/random_graph/generator.hpp"

namespace tinforge::test {

Step Generator::assign(const Item& x) {
  const int axis = below(x.value.rank());
  const Dim extent = x.value.dim(axis);
  op::Assign place{Shape(x.value.rank(), 0), Ints(x.value.rank(), 1)};
  const std::int64_t step = place.steps[axis] = one_of({1, 1, 1, 2, 3});
  const Dim start = place.starts[axis] = tinforge::min(Dim(below(3)), extent);
  const Dim room = ceil_div(tinforge::max(extent - start - below(2), Dim(0)), Dim(step));
  const Dim size = chance(0.3) ? tinforge::min(room, Dim(1)) : room;
  const Item part = moved(x, b_.slice(x.value, axis, start, size, step));
  const Step update = chance(0.5)   ? assign(part)
                      : chance(0.1) ? part
                                    : partner(part, x.value.dtype());
  if (!update) return std::nullopt;
  const Value spread = b_.broadcast_to(update->value, part.value.shape());
  return moved(x, b_.emit(place, {x.value, spread}), *update);
}

Step Generator::sliding_windows(const Item& x) {
  const int axis = below(x.value.rank());
  const Dim extent = x.value.dim(axis);
  const std::int64_t size = 1 + below(4);
  const std::int64_t hop = 1 + below(4);
  const Dim count = floor_div(tinforge::max(extent - size + hop, Dim(0)), hop);
  const int outer = below(2);
  Value indices = b_.add(b_.mul(b_.iota(count, outer, 2), hop), b_.iota(size, 1 - outer, 2));
  if (chance(0.2)) indices = b_.sub(b_.size_value(extent - 1), indices);
  if (chance(0.2)) indices = b_.sub(indices, b_.size_value(extent));
  return moved(x, b_.gather(x.value, b_.checked_indices(indices, extent), axis));
}

Step Generator::stacked_trips(const Item& x) {
  const int axis = below(x.value.rank());
  const int trips = 5 + below(3);
  const std::int64_t hop = 1 + below(2);
  const Dim size = x.value.dim(axis) - (trips - 1) * hop;
  if (size.lower_bound() < 1) return std::nullopt;
  const Item other = partner(moved(x, b_.slice(x.value, axis, 0, size)), x.value.dtype());
  const bool descends = chance(0.3);
  const bool compares = chance(0.6);
  const Axes reduced = chance(0.5) && !is_float(x.value.dtype()) ? some_axes(x) : Axes();
  Axes order = identity_order(x.value.rank());
  if (chance(0.5)) std::ranges::shuffle(order, b_.random());
  Values parts;
  for (int trip = 0; trip < trips; ++trip) {
    Value part = b_.slice(x.value, axis, (descends ? trips - 1 - trip : trip) * hop, size);
    if (compares != chance(0.05)) part = b_.binary(Opcode::max, part, other.value);
    parts.push_back(b_.transpose(b_.reduce(ReduceKind::min, part, reduced), order));
  }
  return moved(x, b_.concat(parts, below(x.value.rank())), other);
}

Step Generator::skew(const Item& x) {
  if (x.value.rank() < 2 || x.value.dim(-1).lower_bound() < 1) return std::nullopt;
  const int axis = x.value.rank() - 2;
  Shape shape = x.value.shape();
  std::swap(shape[axis], shape.back());
  const Value rest = b_.slice(b_.reshape(x.value, shape), axis, 1, shape[axis] - 1);
  shape = x.value.shape();
  shape.back() = shape.back() - 1;
  return moved(x, b_.reshape(rest, shape));
}

}  // namespace tinforge::test
