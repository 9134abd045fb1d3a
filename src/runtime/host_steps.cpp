// The steps of a Frame at which the host waits for the device and decides what comes next.
#include <functional>
#include <random>

#include "base/error.hpp"
#include "ir/printer.hpp"
#include "runtime/frame.hpp"
#include "runtime/interrupt.hpp"

namespace tinforge {
namespace {

template <class T>
T read_scalar(RunState& state, const DeviceTensor& tensor) {
  T value{};
  state.queue().copy(&value, tensor.data, sizeof value);
  state.finish();
  return value;
}

void write_scalar(RunState& state, void* target, std::uint64_t value) {
  state.queue().copy(target, &value, sizeof value);
  state.queue().synchronize();
}

void bind_or_refuse(const Layer& layer, const Shape& declared, const Ints& actual, Sizes& sizes) {
  if (declared.size() != actual.size() || bind_sizes(declared, actual, sizes)) {
    fail<InputError>("{}: a tensor has shape {} where {} is needed",
                     describe_sources(layer.sources), to_string(actual), to_string(declared));
  }
}

// The host waits this often in a counted loop, so that a fault or an interrupt can end it.
constexpr std::int64_t kTripsBetweenWaits = 256;

// Runs a subgraph with its outputs in the slots that `slot_of` gives.
std::vector<DeviceTensor> call(const Layer& layer, Frame& frame, RunState& state,
                               std::span<const DeviceTensor> inputs, Sizes sizes,
                               const std::function<Slot&(int port)>& slot_of) {
  const LayerGraph& graph = frame.plan().graph;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    bind_or_refuse(layer, graph.inputs.at(i).type.shape, inputs[i].shape, sizes);
  }
  std::vector<DeviceTensor> results(graph.outputs.size());
  frame.run(inputs, sizes, [&](int port, const Ints& shape) {
    const std::size_t bytes = element_count(shape) * size_of(graph.outputs[port].type.dtype);
    results[port] = {state.reserve(slot_of(port), bytes), shape};
    return results[port].data;
  });
  return results;
}

}  // namespace

void Frame::run_host_step(int layer, Sizes& sizes) {
  const Layer& step = plan_.graph.layers[layer];
  std::vector<DeviceTensor> inputs;
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    const Operand& input = step.inputs[i];
    inputs.push_back({input.is_constant ? weights_[layer][i] : addresses_[input.buffer],
                      evaluate(input.shape, sizes)});
  }
  if (step.as<op::If>()) return run_branch(layer, inputs, sizes);
  if (step.as<op::Loop>()) return run_loop(layer, inputs, sizes);
  if (const auto* read = step.as<op::ReadSizes>()) {
    Ints values(read->symbols.size());
    state_.queue().copy(values.data(), inputs[0].data, values.size() * sizeof values[0]);
    state_.finish();
    for (std::size_t i = 0; i < values.size(); ++i) sizes[read->symbols[i]] = values[i];
    return;
  }
  std::random_device entropy;
  const int buffer = step.outputs[0].buffer;
  addresses_[buffer] = state_.reserve(slots_[buffer], sizeof(std::uint64_t));
  write_scalar(state_, addresses_[buffer], std::uint64_t{entropy()} << 32 | entropy());
}

void Frame::publish(int layer, int output, const DeviceTensor& result, Sizes& sizes) {
  const Layer& step = plan_.graph.layers[layer];
  bind_or_refuse(step, step.outputs[output].shape, result.shape, sizes);
  addresses_[step.outputs[output].buffer] = static_cast<std::byte*>(result.data);
}

void Frame::run_branch(int layer, const std::vector<DeviceTensor>& inputs, Sizes& sizes) {
  const Layer& step = plan_.graph.layers[layer];
  HostStep& own = host_steps_.at(layer);
  own.slots.resize(step.outputs.size());
  Frame& branch = *own.subframes.at(read_scalar<std::uint8_t>(state_, inputs[0]) != 0 ? 0 : 1);
  const auto results = call(step, branch, state_, std::span(inputs).subspan(1), sizes,
                            [&](int port) -> Slot& { return own.slots[port]; });
  for (int i = 0; i < std::ssize(results); ++i) publish(layer, i, results[i], sizes);
}

void Frame::run_loop(int layer, const std::vector<DeviceTensor>& inputs, Sizes& sizes) {
  const Layer& step = plan_.graph.layers[layer];
  using enum op::Loop::Carry::Mode;
  const op::Loop& loop = *step.as<op::Loop>();
  const int carried = loop.carried;
  const int results = static_cast<int>(step.outputs.size());
  HostStep& own = host_steps_.at(layer);
  // The body writes to two sets of slots in turn. A third holds the trip, the stacked rows, and the
  // carried values that stay where they are.
  const std::size_t per_set = results + 1;
  own.slots.resize(3 * per_set);
  own.trips.resize(kTripsBetweenWaits);
  const auto slot_set = [&](std::int64_t set) {
    return std::span(own.slots).subspan(set * per_set, per_set);
  };
  const auto bytes_of = [&](int result, const Ints& shape) -> std::size_t {
    return element_count(shape) * size_of(step.outputs[result].dtype);
  };
  const auto append = [&](int result, std::size_t kept, const DeviceTensor& part) {
    const std::size_t bytes = bytes_of(result, part.shape);
    std::byte* all = state_.reserve(slot_set(2)[result + 1], kept + bytes, kept);
    if (bytes > 0) state_.queue().copy(all + kept, part.data, bytes);
    return all;
  };

  const auto most_trips = read_scalar<std::int64_t>(state_, inputs[0]);
  bool goes_on = read_scalar<std::uint8_t>(state_, inputs[1]) != 0;
  std::vector<DeviceTensor> arguments(inputs.begin() + 1, inputs.end());
  arguments[0] = {state_.reserve(slot_set(2)[0], sizeof(std::int64_t)), {}};
  for (int i = 0; i < carried; ++i) {
    if (loop.carries[i].mode != replaced) arguments[i + 1].data = append(i, 0, arguments[i + 1]);
  }
  std::vector<DeviceTensor> stacks(results);
  std::int64_t trip = 0;
  for (; goes_on && trip < most_trips; ++trip) {
    check_for_interrupt();
    std::int64_t& number = own.trips[trip % kTripsBetweenWaits] = trip;
    state_.queue().copy(arguments[0].data, &number, sizeof number);
    const auto out =
        call(step, *own.subframes[0], state_, arguments, sizes, [&](int port) -> Slot& {
          const bool stays =
              port >= 1 && port <= carried && loop.carries[port - 1].mode == in_place;
          return slot_set(stays ? 2 : trip % 2)[port];
        });
    for (int i = 0; i < carried; ++i) {
      DeviceTensor& value = arguments[i + 1];
      const auto [mode, axis] = loop.carries[i];
      if (mode != appended) {
        value = out[i + 1];
        continue;
      }
      value.data = append(i, bytes_of(i, value.shape), out[i + 1]);
      value.shape[axis] += out[i + 1].shape[axis];
    }
    for (int i = carried; i < results; ++i) {
      const DeviceTensor& row = out[i + 1];
      if (trip > 0 && row.shape != stacks[i].shape) {
        fail<InputError>("{}: a scan output changes its shape from {} to {}",
                         describe_sources(step.sources), to_string(stacks[i].shape),
                         to_string(row.shape));
      }
      stacks[i] = {append(i, trip * bytes_of(i, row.shape), row), row.shape};
    }
    if (!loop.is_counted || (trip + 1) % kTripsBetweenWaits == 0)
      goes_on = read_scalar<std::uint8_t>(state_, out[0]) != 0;
  }

  for (int i = 0; i < carried; ++i) publish(layer, i, arguments[i + 1], sizes);
  for (int i = carried; i < results; ++i) {
    if (trip == 0) {
      // No row has shown its sizes, so those that are not known are 0.
      const Shape row(step.outputs[i].shape.begin() + 1, step.outputs[i].shape.end());
      SymbolSet symbols;
      collect_symbols(row, symbols);
      for (const std::string& name : symbols) sizes.try_emplace(name, 0);
      stacks[i] = {arguments[0].data, evaluate(row, sizes)};
    }
    stacks[i].shape.insert(stacks[i].shape.begin(), trip);
    publish(layer, i, stacks[i], sizes);
  }
}

}  // namespace tinforge
