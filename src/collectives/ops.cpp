#include "collectives/ops.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "collectives/call.hpp"
#include "collectives/launch.hpp"

namespace tinforge {
namespace {

bool accumulates(const Collective& collective) {
  return collective.reduces() && !collective.averages &&
         (collective.reduction == Reduction::sum || collective.reduction == Reduction::prod);
}

// A type that holds every value of `type`, and that both transports can reduce.
DataType reduced_as(DataType type) {
  if (is_opaque(type)) fail<UnsupportedError>("{} cannot be reduced", type);
  if (is_float(type)) return compute_type(type);
  if (type == DataType::uint32) return DataType::int64;
  return size_of(type) < sizeof(std::int32_t) ? DataType::int32 : type;
}

// Empty unless the value is an input of the model, or a view of one.
std::string input_behind(Value x) {
  while (is_view(x.node().op)) x = x.input(0);
  return x.as<op::Input>() == nullptr ? "" : x.as<op::Input>()->name;
}

void require_even(Builder& builder, const Dim& length, int ranks) {
  builder.require(length, Relation::equal, floor_div(length, ranks) * ranks,
                  fmt::format("the length must divide evenly among {} ranks; pad it", ranks));
}

}  // namespace

bool CollectiveOps::has(std::string_view op) const { return op == kCollectiveOp; }

Dim CollectiveOps::divided(Builder& builder, const Dim& length, int ranks) const {
  require_even(builder, length, ranks);
  const auto is_known = [&](const Divided& one) {
    return one.builder == &builder && one.length == length;
  };
  if (std::ranges::none_of(divided_, is_known)) divided_.push_back({&builder, length});
  return floor_div(length, ranks);
}

Dim CollectiveOps::multiplied(Builder& builder, const Dim& length, int ranks) const {
  for (const Divided& one : divided_) {
    if (one.builder != &builder || length.is_constant()) continue;
    if (floor_div(one.length, ranks) != length) continue;
    require_even(builder, one.length, ranks);
    return one.length;
  }
  return length * ranks;
}

Values CollectiveOps::add(Builder& builder, std::string_view /*op*/, const Values& inputs,
                          const ExternalAttributes& attributes) const {
  Collective collective = parse_collective(attributes);
  if (inputs.size() != 1) fail<ModelError>("it takes one input, not {}", inputs.size());
  const Value x = inputs[0];
  const bool gathers = collective.kind == CollectiveKind::all_gather;
  const bool scatters = collective.kind == CollectiveKind::reduce_scatter;
  if ((gathers || scatters) && x.rank() == 0) fail<ModelError>("its input needs an axis");
  TensorType result{collective.reduces() ? reduced_as(x.dtype()) : x.dtype(), x.shape()};
  if (AsOneRank::is_active()) {
    if (accumulates(collective)) {
      fail<UnsupportedError>("one rank alone cannot stand for a sum or a product over all");
    }
    return {x};
  }
  const int ranks = collective.ranks_per_group();
  if (collective.root >= ranks) {
    fail<ModelError>("its root is {}, but its group has {} ranks", collective.root, ranks);
  }
  if (ranks == 1 && !launched_ranks()) return {x};
  const bool selects =
      collective.reduction == Reduction::max || collective.reduction == Reduction::min;
  if (scatters && selects) collective.split_input = input_behind(x);
  if (gathers) result.shape[0] = multiplied(builder, x.dim(0), ranks);
  if (scatters) result.shape[0] = divided(builder, x.dim(0), ranks);

  // With the input's sources in it, ranks cannot pair one's keys with another's values.
  const std::string identity = fmt::format("{} {}", to_string(collective), x.node().sources);
  Value y = builder.emit(op::External{.op = std::string(name_of(collective.kind)),
                                      .identity = digest(identity),
                                      .call = make_collective_call(collective),
                                      .results = {result}},
                         {builder.cast(x, result.dtype)});
  if (collective.averages) y = builder.div(y, static_cast<double>(ranks));
  return {builder.cast(y, x.dtype())};
}

}  // namespace tinforge
