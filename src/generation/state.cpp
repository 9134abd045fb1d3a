#include "tinforge/state.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "jit/engine_core.hpp"

namespace tinforge {
namespace {

// Device memory that keeps its address while it is large enough, so that a GPU can replay runs.
class GrowingBuffer {
 public:
  Tensor view(Context& context, DataType type, const Ints& shape) {
    const std::size_t bytes = element_count(shape) * size_of(type);
    if (!memory_ || bytes > capacity_) {
      const std::size_t capacity = std::max<std::size_t>({bytes, capacity_ + capacity_ / 2, 1});
      memory_ = context.allocate(capacity);
      capacity_ = capacity;
    }
    return {type, shape, memory_.get(), memory_};
  }

 private:
  std::shared_ptr<void> memory_;
  std::size_t capacity_ = 0;
};

}  // namespace

class State::Core {
 public:
  Core(const Engine& engine, const std::map<std::string, std::string>& carried)
      : engine_(engine), context_(engine.create_context()) {
    const OnnxSignature& declared = core_of(engine)->declared();
    std::set<std::string> outputs;
    for (const auto& [input, output] : carried) {
      carried_[spec_of(input).name].output = output;
      if (output.empty()) continue;
      const auto from =
          engine.signature().outputs[index_of(declared.outputs, output, "output")].type;
      if (from && from != spec_of(input).type) {
        fail<InputError>("output '{}' is {}, so it cannot replace input '{}', which is {}", output,
                         *from, input, *spec_of(input).type);
      }
      if (!outputs.insert(output).second)
        fail<InputError>("output '{}' cannot replace two inputs", output);
    }
    reset();
  }

  void reset() {
    for (auto& [name, one] : carried_) {
      one.value.reset();
      const TensorSpec& spec = spec_of(name);
      Ints shape;
      for (const Dimension& size : spec.shape.value_or(std::vector<Dimension>{-1}))
        shape.push_back(size.size);
      if (std::ranges::count(shape, -1) == 0) set(name, Tensor(*spec.type, shape));
    }
  }

  void set(const std::string& input, const Tensor& value) {
    Carried& one = find(input);
    check_input(input, value);
    one.value = upload(one.current, value);
  }

  Tensor get(const std::string& input) { return download(value_of(input)); }

  TensorMap run(const TensorMap& inputs) {
    ShapeMap shapes;
    Context::Buffers buffers;
    for (const auto& [name, tensor] : inputs) {
      if (carried_.contains(name))
        fail<InputError>("the state carries input '{}'; change it with `set`", name);
      check_input(name, tensor);
      shapes[name] = tensor.shape();
      buffers[name] = upload(staged_inputs_[name], tensor).data();
    }
    for (const TensorSpec& input : engine_.signature().inputs) {
      if (inputs.contains(input.name)) continue;
      if (!carried_.contains(input.name)) fail<InputError>("input '{}' is missing", input.name);
      shapes[input.name] = value_of(input.name).shape();
      buffers[input.name] = value_of(input.name).data();
    }
    context_.set_input_shapes(shapes);
    TensorMap results = place_outputs(buffers);
    try {
      results.merge(context_.enqueue_allocating(buffers));
      context_.check();
    } catch (...) {
      for (auto& [name, one] : carried_) {
        if (one.is_in_place) one.value.reset();
      }
      throw;
    }
    for (auto& [name, one] : carried_) {
      if (one.output.empty()) continue;
      one.value = results.extract(one.output).mapped();
      if (!one.is_in_place) std::swap(one.current, one.spare);
    }
    for (auto& [name, result] : results) result = download(result);
    return results;
  }

 private:
  struct Carried {
    std::string output;
    std::optional<Tensor> value;  ///< In the device's memory, and never in `spare`.
    GrowingBuffer current;
    GrowingBuffer spare;
    bool is_in_place = false;  ///< In the last run.
  };

  const TensorSpec& spec_of(const std::string& input) const {
    return engine_.signature().inputs[index_of(core_of(engine_)->declared().inputs, input)];
  }

  void check_input(const std::string& name, const Tensor& value) const {
    const Ports& inputs = core_of(engine_)->declared().inputs;
    const OnnxSignature::Port& port = inputs[index_of(inputs, name)];
    order_inputs({port}, {{name, value}});
    check_shape(port, value.shape());
  }

  Carried& find(const std::string& input) {
    const auto found = carried_.find(input);
    if (found == carried_.end()) fail<InputError>("the state does not carry '{}'", input);
    return found->second;
  }

  Tensor& value_of(const std::string& input) {
    std::optional<Tensor>& value = find(input).value;
    if (!value) fail<InputError>("the state has no value for '{}' until it is `set`", input);
    return *value;
  }

  // Those whose types and shapes are known before the run.
  TensorMap place_outputs(Context::Buffers& buffers) {
    TensorMap placed;
    std::map<std::string, GrowingBuffer*> homes;
    for (auto& [name, one] : carried_) {
      if (one.output.empty()) continue;
      one.is_in_place = context_.can_update_in_place(name, one.output);
      if (one.is_in_place) placed[one.output] = value_of(name);
      homes[one.output] = &one.spare;
    }
    for (const auto& [name, type, declared_shape] : engine_.signature().outputs) {
      const std::optional<Ints> shape = context_.output_shape(name);
      if (placed.contains(name) || !type || !shape) continue;
      GrowingBuffer& home = homes.contains(name) ? *homes[name] : staged_outputs_[name];
      placed[name] = home.view(context_, *type, *shape);
    }
    for (auto& [name, tensor] : placed) buffers[name] = tensor.data();
    return placed;
  }

  Tensor upload(GrowingBuffer& buffer, const Tensor& value) {
    Tensor target = buffer.view(context_, value.type(), value.shape());
    if (value.size() > 0) context_.copy(target.data(), value.data(), value.bytes());
    return target;
  }

  Tensor download(const Tensor& value) {
    Tensor target = uninitialised_tensor(value.type(), value.shape());
    if (value.size() > 0) context_.copy(target.data(), value.data(), value.bytes());
    return target;
  }

  Engine engine_;
  std::map<std::string, Carried> carried_;
  std::map<std::string, GrowingBuffer> staged_inputs_;
  std::map<std::string, GrowingBuffer> staged_outputs_;
  /// Last, so that its destructor waits for the runs before their memory goes.
  Context context_;
};

State::State(const Engine& engine, const std::map<std::string, std::string>& carried)
    : core_(std::make_unique<Core>(engine, carried)) {}
State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

void State::set(const std::string& input, const Tensor& value) { core_->set(input, value); }
Tensor State::get(const std::string& input) { return core_->get(input); }
void State::reset() { core_->reset(); }
TensorMap State::run(const TensorMap& inputs) { return core_->run(inputs); }

}  // namespace tinforge
