#include "base/convert.hpp"
#include "frontend/formulas.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "ir/folding.hpp"

namespace tinforge::importer {
namespace {

double epsilon_of(const Call& n) { return n.real("epsilon", 1e-5); }

// x * factor + shift folds into a convolution, but its two terms cancel where x is near the mean.
// Up to this size, float32 loses about 1e-5 by that.
constexpr double kLargestCancelledTerm = 256;

Expr standardized(Expr x, Expr mean, Expr factor, Expr bias) {
  const std::optional<Tensor> cancelled = constant_value(mean * factor);
  if (cancelled && largest_magnitude(*cancelled) <= kLargestCancelledTerm) {
    return x * factor + (bias - mean * factor);
  }
  return (x - mean) * factor + bias;
}

Items batch_normalization(Call& n) {
  const Expr x = n[0].widened();
  // With spatial=0, old opsets have parameters for every position, not only every channel.
  const auto parameter = [&](int input) {
    const Expr values = n[input].cast(x.dtype());
    return values.rank() > 1 || x.rank() < 2 ? values : values.along(1, x.rank());
  };
  const auto normalized = [&](Expr mean, Expr variance) {
    const Expr factor = parameter(1) / sqrt(variance + epsilon_of(n));
    return standardized(x, mean, factor, parameter(2)).cast(n[0].dtype());
  };
  const bool trains =
      n.flag("training_mode") || !n.flag("is_test", true) || n.wants(1) || n.wants(2);
  if (!trains) return {normalized(parameter(3), parameter(4))};
  Axes axes = n.flag("spatial", true) ? axes_between(2, x.rank()) : Axes();
  axes.insert(axes.begin(), 0);
  const Expr mean = x.mean(axes);
  const Expr deviation = x - mean;
  const Expr variance = (deviation * deviation).mean(axes);
  const double momentum = n.real("momentum", 0.9);
  const auto like = [&](int input, Expr value) {
    return value.reshape(n[input].shape()).cast(n[input].dtype());
  };
  return {normalized(mean, variance), like(3, parameter(3) * momentum + mean * (1 - momentum)),
          like(4, parameter(4) * momentum + variance * (1 - momentum)), like(3, mean),
          like(4, variance)};
}

// The input in the type that its statistics need. The core op widens 16-bit floats itself.
Expr stashed(const Call& n) {
  return n.asks_for_float64("stash_type") ? n[0].cast(DataType::float64) : n[0];
}

Expr inverse_deviation(Expr x, const Axes& axes, double epsilon) {
  return ((x * x).mean(axes) + epsilon).apply(Opcode::rsqrt);
}

Items layer_normalization(Call& n) {
  const int axis = n.axis(-1, n[0].rank());
  const Expr y = layer_norm(stashed(n), axis, epsilon_of(n), true, n[1], n.optional(2));
  if (!n.wants(1) && !n.wants(2)) return {y};
  const Axes axes = axes_between(axis, y.rank());
  const DataType stash = n.type("stash_type", DataType::float32);
  const Expr x = stashed(n).widened();
  const Expr mean = x.mean(axes);
  return {y, mean.cast(stash), inverse_deviation(x - mean, axes, epsilon_of(n)).cast(stash)};
}

Items rms_normalization(Call& n) {
  const int axis = n.axis(-1, n[0].rank());
  const Expr y = layer_norm(stashed(n), axis, epsilon_of(n), false, n[1], {});
  if (!n.wants(1)) return {y};
  return {y, inverse_deviation(n[0].widened(), axes_between(axis, y.rank()), epsilon_of(n))};
}

Expr normalize_from_axis_2(const Call& n, Expr x) {
  return emit(op::Normalize{axes_between(2, x.rank()), epsilon_of(n), true}, {x})
      .cast(n[0].dtype());
}

Expr scale_axis_1(const Call& n, Expr x) {
  return x * n[1].along(1, x.rank()) + n[2].along(1, x.rank());
}

Items instance_normalization(Call& n) { return {scale_axis_1(n, normalize_from_axis_2(n, n[0]))}; }

Items group_normalization(Call& n) {
  const Expr x = stashed(n);
  const Dim groups = n.positive("num_groups");
  const Expr y = normalize_from_axis_2(n, x.split_axis(1, {groups, floor_div(x.dim(1), groups)}));
  // Opset 18 has a scale for each group, and later ones for each channel.
  if (n.opset() < 21 && n[1].count() == groups) return {scale_axis_1(n, y).reshape(x.shape())};
  return {scale_axis_1(n, y.reshape(x.shape()))};
}

Items mean_variance_normalization(Call& n) {
  Axes axes = normal_axes(n.has("axes") ? n.integers("axes") : Ints{0, 2, 3}, n[0].rank());
  if (axes.empty()) axes = axes_between(0, n[0].rank());
  const Expr deviation = n[0] - n[0].mean(axes);
  Dim count = 1;
  for (const int axis : axes) count = count * deviation.dim(axis);
  const Expr norm = lp_norm(deviation, axes, 2);
  const Expr spread = norm / sqrt(n.region().size(count).cast(norm.dtype()));
  return {deviation / (spread.cast(deviation.dtype()) + n.real("epsilon", 1e-9))};
}

Items lp_normalization(Call& n) {
  const Expr x = n[0];
  const Axes axes{n.axis(-1, x.rank())};
  const std::int64_t p = n.integer("p", 2);
  if (p != 1 && p != 2) fail<ModelError>("p must be 1 or 2, not {}", p);
  const Expr norm = lp_norm(x, axes, static_cast<double>(p));
  return {select(equal(norm, 0), 0, x.cast(norm.dtype()) / norm).cast(x.dtype())};
}

Items local_response_normalization(Call& n) {
  const Expr x = n[0].of_rank_at_least(2);
  const std::int64_t size = n.positive("size");
  // An average pool that walks along the channels.
  const Window window{{size}, {1}, {1}, {(size - 1) / 2}, {x.dim(1)}};
  const Expr squares = (x * x).reshape({x.dim(0), x.dim(1), x.count(2, x.rank())});
  const Expr mean = emit(op::Pool{window, false}, {squares}).reshape(x.shape());
  const Expr base = mean * n.real("alpha", 1e-4) + n.real("bias", 1);
  return {x / binary(Opcode::pow, base, n.real("beta", 0.75))};
}

Expr negative_log_likelihood(const Call& n, Expr log_probabilities) {
  const Expr labels = n[1].cast(DataType::int64);
  const Expr counts = n.has("ignore_index") ? ~equal(labels, n.integer("ignore_index"))
                                            : n.region().number(DataType::boolean, 1);
  const Dim& classes = log_probabilities.dim(1);
  const Expr index = select(counts, labels, 0).checked(classes);
  const Expr picked = take_along(log_probabilities, 1, index.unsqueeze(1)).squeeze(1);
  const Expr weight = n.has(2) ? n[2].of_shape({classes}).take(0, index)
                               : n.region().number(picked.dtype(), 1).broadcast_to(index.shape());
  const Expr losses = select(counts, -picked * weight, 0);
  const std::string_view reduction = n.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const auto total = [](Expr x) { return x.flat().sum({0}).scalar(); };
  return reduction == "sum" ? total(losses) : total(losses) / total(select(counts, weight, 0));
}

Items likelihood_loss(Call& n) { return {negative_log_likelihood(n, n[0])}; }

Items cross_entropy_loss(Call& n) {
  const Expr log_probabilities = log_softmax(n[0], 1);
  return {negative_log_likelihood(n, log_probabilities), log_probabilities};
}

}  // namespace

Operators normalization_operators() {
  return {
      {"BatchNormalization", 5, batch_normalization,
       "epsilon is_test momentum spatial training_mode"},
      {"GroupNormalization", 3, group_normalization, "epsilon num_groups stash_type"},
      {"InstanceNormalization", 3, instance_normalization, "epsilon"},
      {"LRN", 1, in_float32<local_response_normalization>, "alpha beta bias size"},
      {"LayerNormalization", 3, layer_normalization, "axis epsilon stash_type"},
      {"LpNormalization", 1, lp_normalization, "axis p"},
      {"MeanVarianceNormalization", 1, in_float32<mean_variance_normalization>, "axes epsilon"},
      {"NegativeLogLikelihoodLoss", 3, in_float32<likelihood_loss>, "ignore_index reduction"},
      {"RMSNormalization", 2, rms_normalization, "axis epsilon stash_type"},
      {"SimplifiedLayerNormalization", 2, rms_normalization, "axis epsilon stash_type",
       "ONNX Runtime's name for RMSNormalization."},
      {"SoftmaxCrossEntropyLoss", 3, in_float32<cross_entropy_loss>, "ignore_index reduction"},
  };
}

}  // namespace tinforge::importer
