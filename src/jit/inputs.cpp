#include "jit/inputs.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/error.hpp"

namespace tinforge {
namespace {

std::string describe_range(const ShapeRange& range, std::size_t axis) {
  if (range.min.empty()) return fmt::format("at most {}", range.max[axis]);
  if (range.max.empty()) return fmt::format("at least {}", range.min[axis]);
  return fmt::format("{} to {}", range.min[axis], range.max[axis]);
}

std::optional<std::string> violation(const std::string& name, const ShapeRange& range,
                                     const Ints& shape) {
  for (const Ints* bound : {&range.min, &range.max}) {
    if (!bound->empty() && bound->size() != shape.size()) {
      return fmt::format("input '{}' has {} axes, but its profile has {}", name, shape.size(),
                         bound->size());
    }
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if ((!range.min.empty() && shape[axis] < range.min[axis]) ||
        (!range.max.empty() && shape[axis] > range.max[axis])) {
      return fmt::format("input '{}' has size {} on axis {}, but the profile allows {}", name,
                         shape[axis], axis, describe_range(range, axis));
    }
  }
  return std::nullopt;
}

std::optional<std::string> violation(const Profile& profile, const ShapeMap& shapes) {
  for (const auto& [name, range] : profile) {
    if (!shapes.contains(name)) continue;
    if (auto message = violation(name, range, shapes.at(name))) return message;
  }
  return std::nullopt;
}

// The sum of the sizes' ratios, in logarithms.
double distance(const ShapeMap& tuned, const ShapeMap& shapes) {
  double sum = 0;
  for (const auto& [name, shape] : tuned) {
    if (!shapes.contains(name) || shapes.at(name).size() != shape.size()) continue;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      sum += std::abs(std::log1p(shape[axis]) - std::log1p(shapes.at(name)[axis]));
    }
  }
  return sum;
}

}  // namespace

std::optional<Ints> evaluate_if_known(const Shape& shape, const Sizes& sizes) {
  SymbolSet symbols;
  collect_symbols(shape, symbols);
  const auto is_known = [&](const std::string& name) { return sizes.contains(name); };
  return std::ranges::all_of(symbols, is_known) ? std::optional(evaluate(shape, sizes))
                                                : std::nullopt;
}

int index_of(const Ports& ports, const std::string& name, std::string_view role) {
  const auto found = std::ranges::find(ports, name, &OnnxSignature::Port::name);
  if (found != ports.end()) return static_cast<int>(found - ports.begin());
  if (ports.empty()) fail<InputError>("the model has no {0} '{1}', nor any {0}", role, name);
  fail<InputError>("the model has no {0} '{1}'; its {0}s are '{2}'", role, name,
                   fmt::join(ports | std::views::transform(&OnnxSignature::Port::name), "', '"));
}

std::vector<Tensor> order_inputs(const Ports& inputs, const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) index_of(inputs, name);
  std::vector<Tensor> ordered;
  ordered.reserve(inputs.size());
  for (const OnnxSignature::Port& input : inputs) {
    const auto found = tensors.find(input.name);
    if (found == tensors.end()) fail<InputError>("input '{}' is missing", input.name);
    if (found->second.type() != input.dtype) {
      fail<InputError>("input '{}' is {}, but the model needs {}", input.name, found->second.type(),
                       *input.dtype);
    }
    ordered.push_back(found->second);
  }
  return ordered;
}

void check_shape(const OnnxSignature::Port& input, const Ints& shape) {
  try {
    element_count(shape);
  } catch (const InputError& error) {
    fail<InputError>("input '{}': {}", input.name, error.what());
  }
  const auto allows = [](const Dim& dim, std::int64_t size) {
    return !dim.is_constant() || dim.value() == size;
  };
  if (input.shape && !std::ranges::equal(*input.shape, shape, allows)) {
    fail<InputError>("input '{}' has shape {}, but the model needs {}", input.name,
                     to_string(shape), to_string(*input.shape));
  }
}

void check_settings(const Ports& inputs, const BuildSettings& settings) {
  for (const auto& [name, shape] : settings.input_shapes) {
    check_shape(inputs[index_of(inputs, name)], shape);
  }
  for (const Profile& profile : settings.profiles) {
    for (const auto& [name, range] : profile) {
      const OnnxSignature::Port& input = inputs[index_of(inputs, name)];
      for (const Ints* shape : {&range.opt, &range.min, &range.max}) {
        if (shape->empty()) continue;
        check_shape(input, *shape);
        if (const auto message = violation(name, range, *shape)) {
          fail<InputError>("a profile needs min <= opt <= max: {}", *message);
        }
      }
    }
  }
}

ShapeMap typical_shapes(const Profile& profile, const ShapeMap& input_shapes) {
  ShapeMap shapes = input_shapes;
  for (const auto& [name, range] : profile) {
    if (!range.opt.empty()) shapes[name] = range.opt;
    if (range.min.empty() && range.max.empty()) continue;
    const Ints& bound = range.max.empty() ? range.min : range.max;
    Ints& shape = shapes[name];
    if (shape.size() != bound.size()) shape = bound;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (!range.min.empty()) shape[axis] = std::max(shape[axis], range.min[axis]);
      if (!range.max.empty()) shape[axis] = std::min(shape[axis], range.max[axis]);
    }
  }
  return shapes;
}

std::map<std::string, Shape> narrowed_shapes(const Ports& inputs, const Profile& profile) {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, range] : profile) {
    if (range.min.empty() || range.max.empty()) continue;
    const std::optional<Shape>& declared = inputs[index_of(inputs, name)].shape;
    Shape shape;
    for (std::size_t axis = 0; axis < range.min.size(); ++axis) {
      shape.push_back(range.min[axis] == range.max[axis] ? Dim(range.min[axis])
                      : declared ? (*declared)[axis]
                                 : Dim::symbol(fmt::format("{}[{}]", name, axis)));
    }
    if (shape != declared) shapes[name] = std::move(shape);
  }
  return shapes;
}

int choose_profile(const BuildSettings& settings, const ShapeMap& shapes,
                   std::optional<int> wanted) {
  const std::vector<Profile>& profiles = settings.profiles;
  if (profiles.empty()) return 0;
  std::optional<std::pair<double, int>> best;
  std::vector<std::string> refusals;
  for (int index = 0; index < std::ssize(profiles); ++index) {
    if (wanted && index != *wanted) continue;
    if (const auto message = violation(profiles[index], shapes)) {
      refusals.push_back(profiles.size() == 1 ? *message
                                              : fmt::format("profile {}: {}", index, *message));
      continue;
    }
    if (profiles.size() == 1) return index;
    const std::pair entry(distance(typical_shapes(profiles[index], settings.input_shapes), shapes),
                          index);
    best = std::min(best.value_or(entry), entry);
  }
  if (!best) fail<InputError>("{}", fmt::join(refusals, "; "));
  return best->second;
}

}  // namespace tinforge
