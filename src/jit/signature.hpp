#pragma once

#include <memory>
#include <vector>

#include "frontend/source.hpp"
#include "runtime/plan.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// What holds for the inputs and outputs under every profile. `plans` may hold nulls.
Signature describe_ports(const OnnxSignature& declared, const std::vector<Profile>& profiles,
                         const std::vector<std::shared_ptr<const Plan>>& plans);

/// Throws ModelError, naming the tensor, what was expected and what was found.
void check_signature(const Signature& found, const Signature& expected);

/// "float32[batch,3]", with "?" for what is not known.
std::string describe(const TensorSpec& spec);

}  // namespace tinforge

#pragma GCC visibility pop
