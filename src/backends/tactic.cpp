#include "backends/tactic.hpp"

#include <fmt/format.h>

#include <charconv>
#include <ranges>

#include "base/hash.hpp"

namespace tinforge {
namespace {

class SplitLauncher final : public Launcher {
 public:
  SplitLauncher(std::unique_ptr<Launcher> anchor, std::unique_ptr<Launcher> epilogue,
                int anchor_inputs, bool has_device_size, std::int64_t result_bytes)
      : anchor_(std::move(anchor)),
        epilogue_(std::move(epilogue)),
        anchor_inputs_(anchor_inputs),
        has_device_size_(has_device_size),
        result_bytes_(round_up(result_bytes, 256)) {}

  std::size_t scratch_bytes() const override {
    return result_bytes_ + std::max(anchor_->scratch_bytes(), epilogue_->scratch_bytes());
  }

  void launch(const LaunchArgs& args) override {
    LaunchArgs part = args;
    part.inputs = args.inputs.first(anchor_inputs_);
    part.output = args.scratch;
    part.scratch = static_cast<std::byte*>(args.scratch) + result_bytes_;
    anchor_->launch(part);
    epilogue_inputs_.assign(args.inputs.begin() + anchor_inputs_, args.inputs.end());
    epilogue_inputs_.insert(epilogue_inputs_.end() - has_device_size_, args.scratch);
    part.inputs = epilogue_inputs_;
    part.output = args.output;
    epilogue_->launch(part);
  }

 private:
  std::unique_ptr<Launcher> anchor_;
  std::unique_ptr<Launcher> epilogue_;
  int anchor_inputs_;
  bool has_device_size_;
  std::size_t result_bytes_;
  std::vector<const void*> epilogue_inputs_;
};

class SplitTactic final : public Tactic {
 public:
  SplitTactic(const Layer& layer, std::unique_ptr<Tactic> anchor, std::unique_ptr<Tactic> epilogue)
      : anchor_(std::move(anchor)),
        epilogue_(std::move(epilogue)),
        anchor_inputs_(layer.anchor_inputs),
        has_device_size_(!layer.device_symbol.empty()),
        result_bytes_(product(layer.anchor_type.shape) *
                      static_cast<std::int64_t>(size_of(layer.anchor_type.dtype))) {}

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    return input < anchor_inputs_ ? anchor_->derive_weight(input, buffer)
                                  : epilogue_->derive_weight(input - anchor_inputs_, buffer);
  }

  std::string packing() const override { return anchor_->packing(); }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<SplitLauncher>(anchor_->prepare(sizes), epilogue_->prepare(sizes),
                                           anchor_inputs_, has_device_size_,
                                           result_bytes_.evaluate(sizes));
  }

  bool runs_on_host() const override { return anchor_->runs_on_host(); }

 private:
  std::unique_ptr<Tactic> anchor_;
  std::unique_ptr<Tactic> epilogue_;
  int anchor_inputs_;
  bool has_device_size_;
  Dim result_bytes_;
};

}  // namespace

std::int64_t TacticConfig::get(std::string_view name, std::int64_t otherwise) const {
  const auto found = parameters.find(name);
  return found == parameters.end() ? otherwise : found->second;
}

std::uint64_t TacticConfig::id() const { return hash64(to_string(*this)); }

std::string to_string(const TacticConfig& config) {
  std::string text = config.family;
  for (const auto& [name, value] : config.parameters) text += fmt::format(" {}={}", name, value);
  return text;
}

std::optional<TacticConfig> parse_tactic_config(std::string_view text) {
  TacticConfig config;
  for (const auto part : std::views::split(text, ' ')) {
    const std::string_view word(part.begin(), part.end());
    if (config.family.empty()) {
      config.family = word;
      continue;
    }
    const std::size_t equals = word.find('=');
    if (equals == std::string_view::npos) return std::nullopt;
    std::int64_t& value = config.parameters[std::string(word.substr(0, equals))];
    const auto [end, error] = std::from_chars(word.begin() + equals + 1, word.end(), value);
    if (error != std::errc() || end != word.end()) return std::nullopt;
  }
  return config.family.empty() ? std::nullopt : std::optional(config);
}

std::unique_ptr<Tactic> make_split_tactic(const Layer& layer, std::unique_ptr<Tactic> anchor,
                                          std::unique_ptr<Tactic> epilogue) {
  return std::make_unique<SplitTactic>(layer, std::move(anchor), std::move(epilogue));
}

}  // namespace tinforge
