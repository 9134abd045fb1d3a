#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "tinforge/engine.hpp"
#include "tinforge/tinforge.h"

namespace tinforge::capi {

/// Where memory lies: a GPU's number, or kHost.
using Place = int;
inline constexpr Place kHost = -1;

struct Binding {
  Tensor tensor;
  /// Known only for a DLPack tensor, or one that a run made.
  std::optional<Place> place;
};

/// An input or an output of a context.
struct Slot {
  const TensorSpec* spec = nullptr;
  std::optional<Binding> bound;
  /// Of an output: what the last run left, and whether that run allocated it.
  std::optional<Binding> result;
  bool owns_result = false;
  std::vector<std::int64_t> predicted_shape;
};

std::vector<Slot> slots_for(const std::vector<TensorSpec>& specs);
Slot& slot_at(std::vector<Slot>& slots, std::int32_t index, std::string_view role);
/// Replaces the slot's binding, if the tensor has its type.
void bind_tensor(Slot& slot, std::string_view role, const TinforgeTensor& tensor,
                 std::optional<Place> place = std::nullopt);
const Binding& result_of(const Slot& output);

}  // namespace tinforge::capi

struct TinforgeOptions {
  tinforge::EngineOptions value;
};

struct TinforgeEngine {
  tinforge::Engine value;
  tinforge::capi::Place place = tinforge::capi::kHost;
  std::vector<TinforgePort> inputs;
  std::vector<TinforgePort> outputs;
  /// What the ports point to.
  std::deque<std::vector<std::int64_t>> shapes;
  std::deque<std::vector<const char*>> size_names;
};

struct TinforgeContext {
  tinforge::Engine engine;
  tinforge::capi::Place place;
  std::vector<tinforge::capi::Slot> inputs;
  std::vector<tinforge::capi::Slot> outputs;
  /// Last, so that its destructor waits for the runs before their memory goes.
  tinforge::Context value;
};
