// Contexts: bindings by index, and runs.
#include <fmt/ranges.h>

#include <cstring>
#include <memory>
#include <utility>

#include "capi/boundary.hpp"
#include "capi/handles.hpp"
#include "tinforge/onnx.hpp"

namespace tinforge::capi {
namespace {

constexpr int kMostAxes = 32;

std::string describe(Place place) {
  return place == kHost ? "host memory" : fmt::format("the memory of cuda:{}", place);
}

std::string describe(DataType type, const std::vector<std::int64_t>& shape) {
  return fmt::format("{}[{}]", name_of(type), fmt::join(shape, ","));
}

Tensor tensor_of(const TinforgeTensor& given) {
  if (given.rank < 0 || given.rank > kMostAxes)
    fail<InputError>("its rank is {}, not from 0 to {}", given.rank, kMostAxes);
  if (given.rank > 0 && given.shape == nullptr) fail<InputError>("its shape is null");
  Tensor tensor(type_of_onnx_code(given.element), {given.shape, given.shape + given.rank},
                given.data);
  if (tensor.size() > 0 && given.data == nullptr) fail<InputError>("its data is null");
  return tensor;
}

const Tensor& bound_input(const Slot& input) {
  if (!input.bound) fail<InputError>("input '{}' is not bound", input.spec->name);
  return input.bound->tensor;
}

void set_shapes(TinforgeContext& context) {
  ShapeMap shapes;
  for (const Slot& input : context.inputs) shapes[input.spec->name] = bound_input(input).shape();
  context.value.set_input_shapes(shapes);
}

void require_place(const TinforgeContext& context, Place place, std::string_view verb) {
  for (const auto* slots : {&context.inputs, &context.outputs}) {
    for (const Slot& slot : *slots) {
      if (!slot.bound || slot.bound->place.value_or(place) == place) continue;
      fail<InputError>("'{}' is in {}, but {} needs it in {}", slot.spec->name,
                       describe(*slot.bound->place), verb, describe(place));
    }
  }
}

void require_fit(const Slot& output, DataType type, const std::vector<std::int64_t>& shape) {
  const Tensor& bound = output.bound->tensor;
  if (bound.type() == type && bound.shape() == shape) return;
  fail<InputError>("output '{}' is {}, but is bound to {}", output.spec->name,
                   describe(type, shape), describe(bound.type(), bound.shape()));
}

bool lies_in(const Tensor& part, const Tensor& whole) {
  const auto address = [](const Tensor& one) {
    return reinterpret_cast<std::uintptr_t>(one.data());
  };
  return address(part) - address(whole) < whole.bytes();
}

// The last run's results end here, even if this one fails. An input that is bound to one of them
// keeps it, for as long as it is bound.
void drop_results(TinforgeContext& context) {
  for (Slot& output : context.outputs) {
    const std::optional<Binding> result = std::exchange(output.result, std::nullopt);
    if (!result || !output.owns_result) continue;
    for (auto* slots : {&context.inputs, &context.outputs}) {
      for (Slot& slot : *slots) {
        if (!slot.bound || !lies_in(slot.bound->tensor, result->tensor)) continue;
        Tensor& view = slot.bound->tensor;
        view = {view.type(), view.shape(), view.data(), std::make_shared<Tensor>(result->tensor)};
        slot.bound->place = result->place;
      }
    }
  }
}

void keep_results(TinforgeContext& context, const TensorMap& made, Place place) {
  for (Slot& output : context.outputs) {
    output.owns_result = !output.bound;
    output.result = {output.bound ? output.bound->tensor : made.at(output.spec->name), place};
  }
}

void run(TinforgeContext& context) {
  drop_results(context);
  require_place(context, kHost, "run");
  TensorMap inputs;
  for (const Slot& input : context.inputs) inputs[input.spec->name] = bound_input(input);
  const TensorMap made = context.value.run(inputs);
  for (const Slot& output : context.outputs) {
    const Tensor& result = made.at(output.spec->name);
    if (output.bound) require_fit(output, result.type(), result.shape());
  }
  for (Slot& output : context.outputs) {
    const Tensor& result = made.at(output.spec->name);
    if (output.bound && result.size() > 0)
      std::memcpy(output.bound->tensor.data(), result.data(), result.bytes());
  }
  keep_results(context, made, kHost);
}

void enqueue(TinforgeContext& context, void* stream) {
  drop_results(context);
  require_place(context, context.place, "enqueue");
  set_shapes(context);
  Context::Buffers buffers;
  // Those of the tensors that earlier runs made must last until this one has finished.
  const auto held = std::make_shared<std::vector<Tensor>>();
  for (Slot& input : context.inputs)
    buffers[input.spec->name] = held->emplace_back(input.bound->tensor).data();
  for (Slot& output : context.outputs) {
    if (!output.bound) continue;
    const std::string& name = output.spec->name;
    const auto shape = context.value.output_shape(name);
    if (!shape || !output.spec->type)
      fail<InputError>("output '{}' depends on the inputs' values, so it cannot be bound", name);
    require_fit(output, *output.spec->type, *shape);
    if (!buffers.emplace(name, held->emplace_back(output.bound->tensor).data()).second)
      fail<InputError>("output '{}' is an input too, so it cannot be bound", name);
  }
  keep_results(context, context.value.enqueue_allocating(buffers, stream, held), context.place);
}

}  // namespace

std::vector<Slot> slots_for(const std::vector<TensorSpec>& specs) {
  std::vector<Slot> slots;
  for (const TensorSpec& spec : specs) slots.push_back({&spec});
  return slots;
}

Slot& slot_at(std::vector<Slot>& slots, std::int32_t index, std::string_view role) {
  if (index < 0 || index >= std::ssize(slots))
    fail<InputError>("there is no {} {}: the model has {}", role, index, slots.size());
  return slots[index];
}

void bind_tensor(Slot& slot, std::string_view role, const TinforgeTensor& tensor,
                 std::optional<Place> place) {
  const auto& [name, type, shape] = *slot.spec;
  try {
    const Tensor given = tensor_of(tensor);
    if (type && given.type() != *type)
      fail<InputError>("it is {}, but the model needs {}", name_of(given.type()), name_of(*type));
    slot.bound = {given, place};
  } catch (const Error& error) {
    fail<InputError>("{} '{}': {}", role, name, error.what());
  }
}

const Binding& result_of(const Slot& output) {
  if (!output.result)
    fail<InputError>("there is no output '{}' until a run has succeeded", output.spec->name);
  return *output.result;
}

}  // namespace tinforge::capi

using namespace tinforge;        // NOLINT(google-build-using-namespace)
using namespace tinforge::capi;  // NOLINT(google-build-using-namespace)

TinforgeStatus tinforge_context_create(const TinforgeEngine* engine, std::int32_t profile,
                                       TinforgeContext** context) {
  return guarded([&] {
    required(context, "context");
    const Engine& value = required(engine, "engine")->value;
    *context = new TinforgeContext{
        value, engine->place, slots_for(value.signature().inputs),
        slots_for(value.signature().outputs),
        value.create_context(profile == -1 ? std::nullopt : std::optional(profile))};
  });
}

void tinforge_context_destroy(TinforgeContext* context) { delete context; }

TinforgeStatus tinforge_context_bind_input(TinforgeContext* context, std::int32_t index,
                                           const TinforgeTensor* tensor) {
  return guarded([&] {
    Slot& slot = slot_at(required(context, "context")->inputs, index, "input");
    slot.bound.reset();
    bind_tensor(slot, "input", *required(tensor, "tensor"));
  });
}

TinforgeStatus tinforge_context_bind_output(TinforgeContext* context, std::int32_t index,
                                            const TinforgeTensor* tensor) {
  return guarded([&] {
    Slot& slot = slot_at(required(context, "context")->outputs, index, "output");
    slot.bound.reset();
    if (tensor != nullptr) bind_tensor(slot, "output", *tensor);
  });
}

TinforgeStatus tinforge_context_output_shape(TinforgeContext* context, std::int32_t index,
                                             const std::int64_t** shape, std::int32_t* rank) {
  return guarded([&] {
    Slot& output = slot_at(required(context, "context")->outputs, index, "output");
    required(shape, "shape");
    required(rank, "rank");
    set_shapes(*context);
    const auto found = context->value.output_shape(output.spec->name);
    output.predicted_shape = found.value_or(std::vector<std::int64_t>());
    *shape = output.predicted_shape.data();
    *rank = found ? static_cast<std::int32_t>(found->size()) : -1;
  });
}

TinforgeStatus tinforge_context_can_update_in_place(TinforgeContext* context, std::int32_t input,
                                                    std::int32_t output, std::int32_t* answer) {
  return guarded([&] {
    const Slot& before = slot_at(required(context, "context")->inputs, input, "input");
    const Slot& after = slot_at(context->outputs, output, "output");
    required(answer, "answer");
    set_shapes(*context);
    *answer = context->value.can_update_in_place(before.spec->name, after.spec->name) ? 1 : 0;
  });
}

TinforgeStatus tinforge_context_run(TinforgeContext* context) {
  return guarded([&] { run(*required(context, "context")); });
}

TinforgeStatus tinforge_context_enqueue(TinforgeContext* context, void* stream) {
  return guarded([&] { enqueue(*required(context, "context"), stream); });
}

TinforgeStatus tinforge_context_check(TinforgeContext* context) {
  return guarded([&] { required(context, "context")->value.check(); });
}

TinforgeStatus tinforge_context_order_before(TinforgeContext* context, void* stream) {
  return guarded([&] { required(context, "context")->value.order_before(stream); });
}

TinforgeStatus tinforge_context_output(TinforgeContext* context, std::int32_t index,
                                       TinforgeTensor* tensor) {
  return guarded([&] {
    const Tensor& result =
        result_of(slot_at(required(context, "context")->outputs, index, "output")).tensor;
    *required(tensor, "tensor") = {onnx_code_of(result.type()),
                                   static_cast<std::int32_t>(result.shape().size()),
                                   result.shape().data(), const_cast<void*>(result.data())};
  });
}
