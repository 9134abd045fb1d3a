#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/tuning_cache.hpp"
#include "ir/layer.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

class Queue;

/// Names one way to run a layer, completely: the same config gives the same tactic again.
struct TacticConfig {
  std::string family;
  std::map<std::string, std::int64_t, std::less<>> parameters;

  std::int64_t get(std::string_view name, std::int64_t otherwise = 0) const;
  std::uint64_t id() const;
  bool operator==(const TacticConfig&) const = default;
};

/// "family a=1 b=2". Names hold no spaces.
std::string to_string(const TacticConfig& config);
std::optional<TacticConfig> parse_tactic_config(std::string_view text);

/// What a back end may consult when it lists or makes tactics. A tactic must not keep it.
struct TacticContext {
  /// The sizes to tune for. They hold every symbol of the layer.
  const Sizes& typical;
  bool allows_tf32;
  /// 0 to 5: how many candidates are worth the time.
  int optimization_level;
  TuningCache& tuning_cache;
  /// For making a tactic: rearranging weights beforehand would not pay.
  bool runs_once = false;
};

struct LaunchArgs {
  std::span<const void* const> inputs;
  void* output;
  void* scratch;  ///< Aligned as Backend::allocate aligns.
  Queue& queue;
  /// The first `checked_` opcode to fail writes `fault_code` plus its Fault here.
  std::int32_t* fault;
  std::int32_t fault_code;
  /// The outputs after the first.
  std::span<void* const> more_outputs;

  /// For kernels on the host.
  void report(Opcode failed) const {
    std::int32_t none = 0;
    std::atomic_ref(*fault).compare_exchange_strong(
        none, fault_code + static_cast<std::int32_t>(fault_of(failed).value()));
  }
};

/// A tactic prepared for concrete sizes. It belongs to one context, and serves all its equal
/// layers.
class Launcher {
 public:
  virtual ~Launcher() = default;
  virtual std::size_t scratch_bytes() const { return 0; }
  /// Must not allocate device memory or wait, so that it can be captured.
  virtual void launch(const LaunchArgs& args) = 0;
};

/// One way to run a layer, at any sizes. It is shared by threads, and by layers that print alike.
class Tactic {
 public:
  virtual ~Tactic() = default;
  /// A constant input in the form that launches want, if that is not its own. `buffer` is the whole
  /// buffer, before the operand's offset and strides.
  virtual std::optional<Tensor> derive_weight(int /*input*/, const Tensor& /*buffer*/) const {
    return std::nullopt;
  }
  /// Names the form that `derive_weight` gives a matmul's or convolution's weights. Tactics for one
  /// layer that give the same name share them. It is empty for the weights' own form.
  virtual std::string packing() const { return ""; }
  /// Compiles and times nothing. The output is never empty, but inputs may be. The launcher may
  /// refer to the tactic.
  virtual std::unique_ptr<Launcher> prepare(const Sizes& sizes) const = 0;
  /// Whether it makes a device wait while the host computes.
  virtual bool runs_on_host() const { return false; }
};

/// Runs a layer as the two of `split_epilogue`, with the anchor's result in scratch memory.
std::unique_ptr<Tactic> make_split_tactic(const Layer& layer, std::unique_ptr<Tactic> anchor,
                                          std::unique_ptr<Tactic> epilogue);

}  // namespace tinforge

#pragma GCC visibility pop
