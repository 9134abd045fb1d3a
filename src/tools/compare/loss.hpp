#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "tinforge/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// trtexec's five measures, and the L2 norm of the difference over that of the reference.
enum class LossKind : std::uint8_t { l0, l1, l2, l_inf, cosine, relative };

/// As `--accuracyAlgorithm` takes it.
std::string_view name_of(LossKind kind);
/// Throws InputError.
LossKind parse_loss_kind(std::string_view name);

struct AccuracyRule {
  LossKind kind = LossKind::l0;
  double threshold = 0;
  /// For l0, which is the share of the elements outside them.
  double atol = 1e-5;
  double rtol = 1e-5;

  /// NaN does not.
  bool passes(double loss) const { return loss < threshold; }
};

using Losses = std::map<std::string, double>;

/// For each reference, the loss of the output of that name. Equal infinities count as equal. A NaN
/// on either side makes the loss NaN; the relative loss alone takes two NaNs as equal.
Losses losses_of(const TensorMap& outputs, const TensorMap& references, const AccuracyRule& rule);

/// Keeps the greater loss of each output, or the NaN.
void keep_worst(Losses& worst, const Losses& more);

/// The largest double in place of a NaN or an infinity, which JSON lacks.
double storable(double loss);

/// Inputs, and some of the outputs that they should give.
struct TestCase {
  TensorMap inputs;
  TensorMap references;
};

}  // namespace tinforge

#pragma GCC visibility pop
