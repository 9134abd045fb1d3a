#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frontend/source.hpp"
#include "jit/settings.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

using Ports = std::vector<OnnxSignature::Port>;

/// Nothing if a symbol has no value.
std::optional<Ints> evaluate_if_known(const Shape& shape, const Sizes& sizes);

/// Throws InputError, listing the real names. `role` is "input" or "output".
int index_of(const Ports& ports, const std::string& name, std::string_view role = "input");
/// The tensors in the order of `inputs`. Throws InputError for a wrong name or type.
std::vector<Tensor> order_inputs(const Ports& inputs, const TensorMap& tensors);
/// Throws InputError unless the rank and the fixed sizes are the declared ones.
void check_shape(const OnnxSignature::Port& input, const Ints& shape);

/// Throws InputError for shapes and profiles that do not suit the inputs or themselves.
void check_settings(const Ports& inputs, const BuildSettings& settings);

/// The shapes that a profile's plan is tuned for. Inputs may be missing.
ShapeMap typical_shapes(const Profile& profile, const ShapeMap& input_shapes);
/// The inputs' shapes where the profile leaves a size only one value.
std::map<std::string, Shape> narrowed_shapes(const Ports& inputs, const Profile& profile);

/// Of the profiles that allow `shapes`, the one that is tuned for the nearest. With `wanted`, only
/// that one counts. Throws InputError, naming the input, axis, value and range, if there is none.
int choose_profile(const BuildSettings& settings, const ShapeMap& shapes,
                   std::optional<int> wanted);

}  // namespace tinforge

#pragma GCC visibility pop
