#include "compiler/knobs.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <optional>

#include "base/error.hpp"
#include "base/suggest.hpp"
#include "passes/pipeline.hpp"

namespace tinforge {
namespace {

Knob switch_for(std::string name, std::string help) {
  return {std::move(name), "on", {"on", "off"}, std::move(help)};
}

std::optional<int> as_count(std::string_view text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || end != text.end() || count < 0) return std::nullopt;
  return count;
}

std::string value_of(const Knobs& knobs, const std::string& name) {
  return knobs.contains(name) ? knobs.at(name) : knob_named(name).default_value;
}

void drop_unless_all(std::vector<TacticConfig>& configs, const auto& is_unwanted) {
  if (!std::ranges::all_of(configs, is_unwanted)) std::erase_if(configs, is_unwanted);
}

}  // namespace

std::span<const Knob> all_knobs() {
  static const std::vector<Knob> knobs{
      switch_for("fuse_epilogues", "Apply what follows a matmul or convolution inside its kernel"),
      switch_for("fuse_attention", "Run attention as one kernel"),
      switch_for("skip_masked_tiles", "Summarise attention masks, to skip the tiles they hide"),
      switch_for("pack_tokens", "Leave out the padded tokens that reach no output"),
      switch_for("slice_early", "Compute only the rows of matmuls that a later slice takes"),
      switch_for("recover_gelu", "Turn arithmetic that equals GELU into one operation"),
      switch_for("flatten_products", "Run a batch of matmuls with one weight as one matmul"),
      switch_for("fold_scales", "Move constant scales and shifts into the weights before them"),
      switch_for("merge_products", "Run the matmuls of one tensor with several weights as one"),
      switch_for("conv_as_product", "Run 1x1 and patch convolutions as matmuls, where that suits"),
      switch_for("widen_channels", "GPU: pad uneven channels, columns and heads"),
      switch_for("transpose_weights", "GPU: store a matmul's weights by output column"),
      switch_for("split_reductions", "Reduce very few, very long rows in two stages"),
      switch_for("winograd", "CPU: let convolutions use Winograd's method"),
      {"libraries",
       "auto",
       {"auto", "avoid", "prefer"},
       "Time oneDNN, cuBLASLt and cuDNN against Tinforge's kernels, or leave out either side"},
      {"max_tactics", "0", {}, "The most tactics timed for a layer; 0 for no limit"},
      {"timing_samples", "7", {}, "The most samples of each of a layer's fastest tactics"},
      {"weight_packings",
       "2",
       {},
       "The most forms in which profiles hold a weight; 0 for no limit"},
  };
  return knobs;
}

const Knob& knob_named(std::string_view name, std::span<const Knob> knobs) {
  const auto found = std::ranges::find(knobs, name, &Knob::name);
  if (found != knobs.end()) return *found;
  std::vector<std::string> names;
  for (const Knob& knob : knobs) names.push_back(knob.name);
  fail<InputError>("there is no knob '{}'{}", name, suggestion(name, names));
}

void check_value(const Knob& knob, std::string_view value) {
  if (knob.values.empty()) {
    if (as_count(value)) return;
    fail<InputError>("the knob '{}' takes a whole number from 0, not '{}'", knob.name, value);
  }
  if (std::ranges::count(knob.values, value) == 0) {
    fail<InputError>("the knob '{}' takes {}, not '{}'", knob.name, fmt::join(knob.values, " or "),
                     value);
  }
}

Knobs without_defaults(Knobs knobs) {
  std::erase_if(knobs, [](const auto& entry) {
    const Knob& knob = knob_named(entry.first);
    check_value(knob, entry.second);
    return entry.second == knob.default_value;
  });
  return knobs;
}

void apply_to_passes(const Knobs& knobs, PassOptions& options) {
  Capabilities& wishes = options.capabilities;
  for (const auto& [name, value] : knobs) {
    if (value != "off") continue;
    if (name == "fuse_attention") wishes.max_head_size = wishes.max_half_head_size = 0;
    if (name == "skip_masked_tiles") wishes.mask_tile = 0;
    if (name == "pack_tokens") wishes.packs_tokens = false;
    options.skipped.insert(name);
  }
}

bool is_in_library(const TacticConfig& config) {
  return config.family == "onednn" || config.family == "cublaslt" || config.family == "cudnn";
}

bool restricts_tactics(const Knobs& knobs) {
  return knobs.contains("winograd") || knobs.contains("libraries") || knobs.contains("max_tactics");
}

std::vector<TacticConfig> allowed_tactics(const Knobs& knobs, std::vector<TacticConfig> configs) {
  if (value_of(knobs, "winograd") == "off") {
    drop_unless_all(configs,
                    [](const auto& config) { return config.family.starts_with("winograd"); });
  }
  const std::string libraries = value_of(knobs, "libraries");
  if (libraries == "avoid") drop_unless_all(configs, is_in_library);
  if (libraries == "prefer") drop_unless_all(configs, std::not_fn(is_in_library));
  const int most = as_count(value_of(knobs, "max_tactics")).value_or(0);
  if (most > 0 && most < std::ssize(configs)) configs.resize(most);
  return configs;
}

int most_packings(const Knobs& knobs) {
  return as_count(value_of(knobs, "weight_packings")).value_or(0);
}

int timing_samples(const Knobs& knobs) {
  return as_count(value_of(knobs, "timing_samples")).value_or(0);
}

}  // namespace tinforge
