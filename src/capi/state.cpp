// States, by index.
#include "tinforge/state.hpp"

#include "base/bytes.hpp"
#include "capi/boundary.hpp"
#include "capi/handles.hpp"
#include "tinforge/onnx.hpp"

using namespace tinforge;        // NOLINT(google-build-using-namespace)
using namespace tinforge::capi;  // NOLINT(google-build-using-namespace)

struct TinforgeState {
  Engine engine;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  /// The output that replaces each carried input.
  std::map<std::string, std::string> carried;
  TensorMap other_inputs;
  State value;
};

TinforgeStatus tinforge_state_create(const TinforgeEngine* engine, const std::int32_t* inputs,
                                     const std::int32_t* outputs, std::int32_t count,
                                     TinforgeState** state) {
  return guarded([&] {
    required(state, "state");
    const Engine& value = required(engine, "engine")->value;
    std::vector<Slot> before = slots_for(value.signature().inputs);
    std::vector<Slot> after = slots_for(value.signature().outputs);
    if (count < 0) fail<InputError>("the count cannot be {}", count);
    std::map<std::string, std::string> carried;
    for (std::int32_t i = 0; i < count; ++i) {
      const std::string& input = slot_at(before, required(inputs, "inputs")[i], "input").spec->name;
      const Slot& output = slot_at(after, required(outputs, "outputs")[i], "output");
      if (!carried.emplace(input, output.spec->name).second)
        fail<InputError>("two outputs cannot replace input '{}'", input);
    }
    *state = new TinforgeState{value, before, after, carried, {}, State(value, carried)};
  });
}

void tinforge_state_destroy(TinforgeState* state) { delete state; }

TinforgeStatus tinforge_state_set_input(TinforgeState* state, std::int32_t index,
                                        const TinforgeTensor* tensor) {
  return guarded([&] {
    Slot slot = slot_at(required(state, "state")->inputs, index, "input");
    bind_tensor(slot, "input", *required(tensor, "tensor"));
    const std::string& name = slot.spec->name;
    if (state->carried.contains(name)) return state->value.set(name, slot.bound.value().tensor);
    state->other_inputs[name] = copy_of(slot.bound.value().tensor);
  });
}

TinforgeStatus tinforge_state_reset(TinforgeState* state) {
  return guarded([&] { required(state, "state")->value.reset(); });
}

TinforgeStatus tinforge_state_run(TinforgeState* state) {
  return guarded([&] {
    for (Slot& output : required(state, "state")->outputs) output.result.reset();
    const TensorMap results = state->value.run(state->other_inputs);
    for (Slot& output : state->outputs) {
      const auto found = results.find(output.spec->name);
      if (found != results.end()) output.result = {found->second, kHost};
    }
  });
}

TinforgeStatus tinforge_state_output(TinforgeState* state, std::int32_t index,
                                     TinforgeTensor* tensor) {
  return guarded([&] {
    Slot& output = slot_at(required(state, "state")->outputs, index, "output");
    required(tensor, "tensor");
    for (const auto& [input, name] : state->carried) {
      if (name == output.spec->name) output.result = {state->value.get(input), kHost};
    }
    const Tensor& result = result_of(output).tensor;
    *tensor = {onnx_code_of(result.type()), static_cast<std::int32_t>(result.shape().size()),
               result.shape().data(), const_cast<void*>(result.data())};
  });
}
