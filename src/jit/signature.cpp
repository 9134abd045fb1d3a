#include "jit/signature.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "jit/inputs.hpp"

namespace tinforge {
namespace {

using Dimensions = std::optional<std::vector<Dimension>>;

Dimensions common_dimensions(const std::vector<std::optional<Shape>>& shapes) {
  const auto is_alike = [&](const auto& shape) {
    return shape && shape->size() == shapes[0]->size();
  };
  if (!std::ranges::all_of(shapes, is_alike)) return std::nullopt;
  std::vector<Dimension> common = dimensions_of(*shapes[0]);
  for (const std::optional<Shape>& shape : shapes) {
    for (std::size_t axis = 0; axis < common.size(); ++axis) {
      if ((*shape)[axis] != (*shapes[0])[axis]) common[axis] = -1;
    }
  }
  return common;
}

void check_ports(const std::vector<TensorSpec>& found, const std::vector<TensorSpec>& expected,
                 std::string_view role) {
  for (const TensorSpec& wanted : expected) {
    const auto spec = std::ranges::find(found, wanted.name, &TensorSpec::name);
    if (spec == found.end()) {
      fail<ModelError>("the signature has {} '{}', but the engine does not", role, wanted.name);
    }
    const bool has_shape =
        !wanted.shape || (spec->shape && std::ranges::equal(*wanted.shape, *spec->shape, {},
                                                            &Dimension::size, &Dimension::size));
    if (!has_shape || (wanted.type && wanted.type != spec->type)) {
      fail<ModelError>("{} '{}' is {}, but the signature has {}", role, wanted.name,
                       describe(*spec), describe(wanted));
    }
  }
  for (const TensorSpec& spec : found) {
    if (std::ranges::find(expected, spec.name, &TensorSpec::name) == expected.end()) {
      fail<ModelError>("the engine has {} '{}', but the signature does not", role, spec.name);
    }
  }
}

}  // namespace

Signature describe_ports(const OnnxSignature& declared, const std::vector<Profile>& profiles,
                         const std::vector<std::shared_ptr<const Plan>>& plans) {
  Signature signature;
  std::vector<std::map<std::string, Shape>> narrowed;
  for (const Profile& profile : profiles) {
    narrowed.push_back(narrowed_shapes(declared.inputs, profile));
  }
  for (const OnnxSignature::Port& input : declared.inputs) {
    std::vector<std::optional<Shape>> shapes;
    for (const auto& by_name : narrowed) {
      shapes.push_back(by_name.contains(input.name) ? by_name.at(input.name) : input.shape);
    }
    if (shapes.empty()) shapes.push_back(input.shape);
    signature.inputs.push_back({input.name, input.dtype, common_dimensions(shapes)});
  }
  for (std::size_t i = 0; i < declared.outputs.size(); ++i) {
    const OnnxSignature::Port& output = declared.outputs[i];
    std::vector<std::optional<Shape>> shapes;
    for (const auto& plan : plans) {
      shapes.push_back(plan ? plan->graph.outputs[i].type.shape : output.shape);
    }
    signature.outputs.push_back({output.name,
                                 plans[0] ? plans[0]->graph.outputs[i].type.dtype : output.dtype,
                                 common_dimensions(shapes)});
  }
  return signature;
}

void check_signature(const Signature& found, const Signature& expected) {
  check_ports(found.inputs, expected.inputs, "input");
  check_ports(found.outputs, expected.outputs, "output");
}

std::string describe(const TensorSpec& spec) {
  const std::string_view type = spec.type ? name_of(*spec.type) : "?";
  if (!spec.shape) return fmt::format("{}[...]", type);
  std::vector<std::string> sizes;
  for (const Dimension& dimension : *spec.shape) {
    sizes.push_back(dimension.size >= 0      ? std::to_string(dimension.size)
                    : dimension.name.empty() ? "?"
                                             : dimension.name);
  }
  return fmt::format("{}[{}]", type, fmt::join(sizes, ","));
}

}  // namespace tinforge
