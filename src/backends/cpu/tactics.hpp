#pragma once

// The CPU's tactics. families.cpp says which layers each one suits.

#include <memory>

#include "backends/cpu/team.hpp"
#include "backends/tactic.hpp"

namespace tinforge::cpu {

/// A program alone, of any types.
std::unique_ptr<Tactic> make_program_tactic(const Layer& layer, Team team);

/// Runs the anchor by `AnchorTactic(anchor, args..., team)`, then any epilogue as a program.
template <class AnchorTactic>
std::unique_ptr<Tactic> with_epilogue_apart(const Layer& layer, Team team, const auto&... args) {
  if (!layer.program) return std::make_unique<AnchorTactic>(layer, args..., team);
  const auto [anchor, epilogue] = split_epilogue(layer);
  return make_split_tactic(layer, std::make_unique<AnchorTactic>(anchor, args..., team),
                           make_program_tactic(epilogue, team));
}

/// A float32 MatMul, or a Conv as one GEMM for each group, with any epilogue. The config may limit
/// a block's M, N and K, as `rows`, `columns` and `depth`.
std::unique_ptr<Tactic> make_matmul_tactic(const Layer& layer, const TacticConfig& config,
                                           Team team);
std::unique_ptr<Tactic> make_conv_tactic(const Layer& layer, const TacticConfig& config, Team team);

/// A float64 MatMul with any epilogue.
std::unique_ptr<Tactic> make_double_tactic(const Layer& layer, Team team);

/// A float32 Conv of one group with constant weights, which multiplies no padding.
std::unique_ptr<Tactic> make_tap_tactic(const Layer& layer, Team team);
/// The share of a Conv's taps that lie in its padding.
double padding_share(const Layer& layer, const Sizes& sizes);

/// A float32 Conv by Winograd's method, in tiles whose `side` is 2 or 4 outputs.
std::unique_ptr<Tactic> make_winograd_tactic(const Layer& layer, std::int64_t side, Team team);
bool suits_winograd(const Layer& layer);
/// The side at which it should beat a direct convolution, or 0.
std::int64_t promising_winograd_side(const Layer& layer, const Sizes& sizes);

/// The same method for a Conv of 8-bit integers, exactly.
std::unique_ptr<Tactic> make_pair_winograd_tactic(const Layer& layer, Team team);
bool suits_pair_winograd(const Layer& layer);
bool pair_winograd_pays(const Layer& layer, const Sizes& sizes);

/// A float32 Pool, or a depthwise Conv with any epilogue.
std::unique_ptr<Tactic> make_window_tactic(const Layer& layer, Team team);
bool is_depthwise(const Layer& layer);
/// Whether it takes a Conv of 8-bit integers, with weights of this shape.
bool windows_take_bytes(const op::Conv& conv, const Shape& weights);
std::unique_ptr<Tactic> make_byte_pool_tactic(const Layer& layer, Team team);
bool is_byte_max_pool(const Layer& layer);

/// A float32 Attention. Its mask, if summarised, is so in tiles of kMaskTile.
std::unique_ptr<Tactic> make_attention_tactic(const Layer& layer, Team team);
inline constexpr std::int64_t kMaskTile = 32;
/// `general`, a tactic for an Attention of any float type, but with a faster way for one query.
std::unique_ptr<Tactic> with_decode_attention(const Layer& layer, std::unique_ptr<Tactic> general,
                                              Team team);
/// Applies any soft cap to raw scores, and returns the factor that is still to scale them.
float cap_scores(const op::Attention& attention, float* scores, std::int64_t count);
/// Whether a row gives zeros, if it has so many keys and its weights have that sum.
bool gives_zeros(const op::Attention& attention, std::int64_t keys, float sum);

std::unique_ptr<Tactic> make_recurrence_tactic(const Layer& layer, Team team);
std::unique_ptr<Tactic> make_fourier_tactic(const Layer& layer, Team team);
std::unique_ptr<Tactic> make_suppress_tactic(const Layer& layer, Team team);
std::unique_ptr<Tactic> make_roi_align_tactic(const Layer& layer, Team team);

/// A Cumulative or Scatter of any type.
std::unique_ptr<Tactic> make_sequence_tactic(const Layer& layer, Team team);
/// A TopK of any type, or a NonZero.
std::unique_ptr<Tactic> make_selection_tactic(const Layer& layer, Team team);

/// A MatMul or Conv through oneDNN.
std::unique_ptr<Tactic> make_onednn_tactic(const Layer& layer, Team team);
bool suits_onednn(const Layer& layer);
std::string onednn_version();

/// The layer's anchor alone, with dense float32 operands in place of its 16-bit ones.
Layer widened_anchor(const Layer& layer);
/// Runs the layer by `wide`, a tactic for its `widened_anchor`, between conversions.
std::unique_ptr<Tactic> make_widened_tactic(const Layer& layer, std::unique_ptr<Tactic> wide,
                                            Team team);

/// A tactic that needs to keep only its layer: `LauncherType(layer, sizes, team)` does the work.
template <class LauncherType>
class PlainTactic : public Tactic {
 public:
  PlainTactic(Layer layer, Team team) : layer_(std::move(layer)), team_(team) {}

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<LauncherType>(layer_, sizes, team_);
  }

 protected:
  const Layer& layer() const { return layer_; }
  Team team() const { return team_; }

 private:
  Layer layer_;
  Team team_;
};

inline const float* floats_of(const LaunchArgs& args, int input) {
  return static_cast<const float*>(args.inputs[input]);
}

/// Whether the operand is a constant that lies the same at all sizes, and repeats no element.
bool is_fixed_weight(const Operand& operand);
/// Whether a MatMul or Conv multiplies 8-bit integers by such weights of int8, with no bias.
bool has_byte_operands(const Layer& layer);
/// The elements of a fixed weight, densely. It may share them with `buffer`.
Tensor dense_weight(const Operand& operand, const Tensor& buffer);

}  // namespace tinforge::cpu
