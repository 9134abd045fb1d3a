// The table of the CPU's tactic families: the layers that each suits, the configs worth timing,
// and how to make them. Layers of 16-bit floats use the float32 families, between conversions.

#include "backends/cpu/families.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/low_precision_gemm.hpp"
#include "backends/cpu/gemm/weight_only_panels.hpp"
#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/tactics.hpp"
#include "backends/cpu/window_walk.hpp"
#include "backends/reference/reference_backend.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "base/thread_pool.hpp"

namespace tinforge::cpu {
namespace {

using Configs = std::vector<TacticConfig>;

// Below this many multiply-adds, a layer is over too soon for a choice to matter.
constexpr double kLeastTunedWork = 1 << 16;
// Multiplying tap by tap adds up each one's result, which enough channels and padding pay for.
constexpr std::int64_t kFewestTapChannels = 32;
constexpr double kLeastPaddingShare = 0.15;

// Holds the reference kernels, which use the whole pool, to the team's size.
class FallbackLauncher final : public Launcher {
 public:
  FallbackLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : tactic_(make_reference_tactic(layer)), launcher_(tactic_->prepare(sizes)), team_(team) {}

  std::size_t scratch_bytes() const override { return launcher_->scratch_bytes(); }

  void launch(const LaunchArgs& args) override {
    const ThreadLimit limit(team_.size());
    launcher_->launch(args);
  }

 private:
  std::unique_ptr<Tactic> tactic_;
  std::unique_ptr<Launcher> launcher_;
  Team team_;
};

bool is_sequential(const Layer& layer) {
  return layer.anchor && is_any<op::Cumulative, op::Scatter, op::TopK, op::NonZero>(*layer.anchor);
}

bool needs_widening(const Layer& layer) {
  const auto operands = std::span(layer.inputs).first(layer.anchor_inputs);
  return !is_sequential(layer) && !has_half_weights(layer) &&
         compute_type(layer.anchor_type.dtype) == DataType::float32 &&
         std::ranges::any_of(operands, [](const Operand& input) { return is_half(input.dtype); });
}

bool is_program(const Layer& layer) { return !layer.anchor; }

bool is_int8_gemm(const Layer& layer) {
  return !has_half_weights(layer) && low_precision_problem(layer).has_value();
}
bool suits_quads(const Layer& layer) { return is_int8_gemm(layer) && has_quad_kernel(); }
bool suits_int8_onednn(const Layer& layer) { return is_int8_gemm(layer) && has_vnni(); }

template <class... Kinds>
bool has_anchor(const Layer& layer) {
  return layer.anchor && is_any<Kinds...>(*layer.anchor);
}

template <class... Kinds>
bool is_float32(const Layer& layer) {
  return has_anchor<Kinds...>(layer) && layer.anchor_type.dtype == DataType::float32;
}

bool is_float64_matmul(const Layer& layer) {
  return has_anchor<op::MatMul>(layer) && layer.anchor_type.dtype == DataType::float64;
}

bool suits_attention(const Layer& layer) {
  return is_float32<op::Attention>(layer) &&
         (!layer.as<op::Attention>()->has_mask ||
          size_of(layer.inputs[operand::kMask].dtype) == sizeof(float));
}

bool is_byte_depthwise(const Layer& layer) {
  return is_depthwise(layer) && has_byte_operands(layer) &&
         windows_take_bytes(*layer.as<op::Conv>(), layer.inputs[operand::kWeights].shape);
}

bool suits_window(const Layer& layer) {
  const bool has_kernel = is_float32<op::Pool>(layer) || is_byte_depthwise(layer) ||
                          (is_float32<op::Conv>(layer) && is_depthwise(layer));
  return has_kernel && WindowWalk::suits(layer);
}

bool suits_conv(const Layer& layer) {
  return is_float32<op::Conv>(layer) && WindowWalk::suits(layer) && !is_depthwise(layer);
}

bool suits_taps(const Layer& layer) {
  return suits_conv(layer) && layer.as<op::Conv>()->groups == 1 && is_fixed_weight(layer.inputs[1]);
}

bool is_winograd_conv(const Layer& layer) { return suits_conv(layer) && suits_winograd(layer); }

bool suits_float_onednn(const Layer& layer) {
  return (is_float32<op::MatMul>(layer) || suits_conv(layer)) && !has_half_weights(layer) &&
         suits_onednn(layer);
}

Configs no_config(const Layer& /*layer*/, const TacticContext& /*context*/) { return {}; }
Configs one_config(const Layer& /*layer*/, const TacticContext& /*context*/) { return Configs(1); }

Configs quad_configs(const Layer& /*layer*/, const TacticContext& /*context*/) {
  return Configs(has_vnni() ? 1 : 0);
}

// Beside both of the VNNI kernels, it cannot win.
Configs pair_configs(const Layer& /*layer*/, const TacticContext& /*context*/) {
  return Configs(has_vnni() && has_quad_kernel() ? 0 : 1);
}

Configs likely_winograd(const Layer& layer, const TacticContext& context) {
  const std::int64_t side = promising_winograd_side(layer, context.typical);
  if (side == 0) return {};
  return {{{}, {{"side", side}}}};
}

Configs other_winograd(const Layer& layer, const TacticContext& context) {
  if (context.optimization_level < 4) return {};
  Configs configs;
  for (const std::int64_t side : {4, 2}) {
    if (side != promising_winograd_side(layer, context.typical))
      configs.push_back({{}, {{"side", side}}});
  }
  return configs;
}

Configs likely_pair_winograd(const Layer& layer, const TacticContext& context) {
  return Configs(!has_vnni() && pair_winograd_pays(layer, context.typical) ? 1 : 0);
}

Configs likely_taps(const Layer& layer, const TacticContext& context) {
  const bool pays = layer.inputs[1].shape.back().value() >= kFewestTapChannels &&
                    padding_share(layer, context.typical) >= kLeastPaddingShare;
  return Configs(pays ? 1 : 0);
}

// At the highest level, a family is tried even where it is not likely to win.
template <auto kLikely>
Configs if_unlikely(const Layer& layer, const TacticContext& context) {
  return Configs(context.optimization_level == 5 && kLikely(layer, context).empty() ? 1 : 0);
}

bool is_worth_tuning(const Layer& layer, const TacticContext& context) {
  const int level = context.optimization_level;
  return level != 0 && (level >= 5 || multiply_adds(layer, context.typical) >= kLeastTunedWork);
}

Configs one_if_tuned(const Layer& layer, const TacticContext& context) {
  return Configs(is_worth_tuning(layer, context) ? 1 : 0);
}

// It reads the weights where they lie, and so takes neither time nor memory to load.
TacticConfig unpacked_matmul() { return {"matmul", {{"packs", 0}}}; }

Configs other_blockings(const Layer& layer, const TacticContext& context) {
  if (!is_worth_tuning(layer, context)) return {};
  const int level = context.optimization_level;
  Configs configs;
  // AVX-512's wide panels fit the first-level cache only with a short block of K.
  if (level >= (gemm_kernels().lanes == 16 ? 3 : 4)) configs.push_back({{}, {{"depth", 128}}});
  if (level >= 4) {
    configs.push_back({{}, {{"depth", 1024}}});
    configs.push_back({{}, {{"columns", 128}, {"rows", 96}}});
  }
  if (level == 5 && layer.is_matmul()) configs.push_back(unpacked_matmul());
  return configs;
}

struct TacticRequest {
  const Layer& layer;
  const TacticConfig& config;
  Team team;
  bool runs_once;
};

[[noreturn]] void refuse(const TacticConfig& config) {
  fail<UnsupportedError>("the tactic {} does not suit this layer", config.family);
}

template <auto kMake>
std::unique_ptr<Tactic> without_config(const TacticRequest& request) {
  return kMake(request.layer, request.team);
}

template <auto kMakeKernel>
std::unique_ptr<Tactic> with_kernel(const TacticRequest& request) {
  return make_low_precision_tactic(
      request.layer, kMakeKernel(low_precision_problem(request.layer).value()), request.team);
}

std::unique_ptr<Tactic> make_winograd(const TacticRequest& request) {
  const std::int64_t side = request.config.get("side");
  if (side != 2 && side != 4) refuse(request.config);
  return make_winograd_tactic(request.layer, side, request.team);
}

std::unique_ptr<Tactic> make_matmul(const TacticRequest& request) {
  return make_matmul_tactic(request.layer, request.runs_once ? unpacked_matmul() : request.config,
                            request.team);
}

std::unique_ptr<Tactic> make_conv(const TacticRequest& request) {
  return make_conv_tactic(request.layer, request.config, request.team);
}

struct TacticFamily {
  std::string_view name;
  bool (*suits)(const Layer& layer);
  std::unique_ptr<Tactic> (*make)(const TacticRequest& request);
  /// Every family's likely configs come before any family's others, each in the table's order.
  Configs (*likely)(const Layer& layer, const TacticContext& context) = one_config;
  Configs (*others)(const Layer& layer, const TacticContext& context) = no_config;
};

constexpr auto kFamilies = std::to_array<TacticFamily>({
    {"tiles", is_program, without_config<make_program_tactic>},
    {"sequence", has_anchor<op::Cumulative, op::Scatter>, without_config<make_sequence_tactic>},
    {"sequence", has_anchor<op::TopK, op::NonZero>, without_config<make_selection_tactic>},
    {"attention", suits_attention, without_config<make_attention_tactic>},
    {"recurrence", is_float32<op::Recurrence>, without_config<make_recurrence_tactic>},
    {"fourier", has_anchor<op::Fourier>, without_config<make_fourier_tactic>},
    {"suppress", has_anchor<op::Suppress>, without_config<make_suppress_tactic>},
    {"roi_align", has_anchor<op::RoiAlign>, without_config<make_roi_align_tactic>},
    {"window", suits_window, without_config<make_window_tactic>},
    {"window", is_byte_max_pool, without_config<make_byte_pool_tactic>},
    {"winograd_pairs", suits_pair_winograd, without_config<make_pair_winograd_tactic>,
     likely_pair_winograd, if_unlikely<likely_pair_winograd>},
    {"bands", suits_bands, without_config<make_band_tactic>},
    {"quads", suits_quads, with_kernel<make_quad_kernel>, quad_configs},
    {"onednn", suits_int8_onednn, with_kernel<make_onednn_low_precision_kernel>},
    {"pairs", is_int8_gemm, with_kernel<make_pair_kernel>, pair_configs},
    {"winograd", is_winograd_conv, make_winograd, likely_winograd, other_winograd},
    {"taps", suits_taps, without_config<make_tap_tactic>, likely_taps, if_unlikely<likely_taps>},
    {"onednn", suits_float_onednn, without_config<make_onednn_tactic>, no_config, one_if_tuned},
    {"matmul", is_float32<op::MatMul, op::WeightOnlyMatMul>, make_matmul, one_config,
     other_blockings},
    {"doubles", is_float64_matmul, without_config<make_double_tactic>},
    {"conv", suits_conv, make_conv, one_config, other_blockings},
});

// These two are not in the table, because they take a layer of 16-bit floats as it is.
constexpr const char* kReferenceFamily = "reference";
constexpr const char* kHalfFamily = "onednn_half";

}  // namespace

Configs list_tactics(const Layer& layer, const TacticContext& context) {
  if (needs_widening(layer)) {
    Configs configs = list_tactics(widened_anchor(layer), context);
    // At the highest level oneDNN may emulate the instructions, which is how they are tested.
    if (low_precision_problem(layer) &&
        (context.optimization_level == 5 || multiplies_natively(layer.inputs[0].dtype))) {
      configs.push_back({kHalfFamily});
    }
    return configs;
  }
  Configs configs;
  for (const auto list : {&TacticFamily::likely, &TacticFamily::others}) {
    for (const TacticFamily& family : kFamilies) {
      if (!family.suits(layer)) continue;
      for (TacticConfig& config : (family.*list)(layer, context)) {
        config.family = family.name;
        configs.push_back(std::move(config));
      }
    }
  }
  if (configs.empty()) configs.push_back({kReferenceFamily});
  return configs;
}

std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& config,
                                    const TacticContext& context, Team team) {
  if (config.family == kReferenceFamily)
    return std::make_unique<PlainTactic<FallbackLauncher>>(layer, team);
  const TacticRequest request{layer, config, team, context.runs_once};
  if (needs_widening(layer)) {
    if (config.family == kHalfFamily && low_precision_problem(layer))
      return with_kernel<make_onednn_low_precision_kernel>(request);
    auto widened =
        make_widened_tactic(layer, make_tactic(widened_anchor(layer), config, context, team), team);
    if (config.family != "attention") return widened;
    return with_decode_attention(layer, std::move(widened), team);
  }
  for (const TacticFamily& family : kFamilies) {
    if (family.name == config.family && family.suits(layer)) return family.make(request);
  }
  refuse(config);
}

}  // namespace tinforge::cpu
