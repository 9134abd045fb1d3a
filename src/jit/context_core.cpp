#include "jit/context_core.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kScratchAlignment = 256;

// The caller's stream may not outlive the call, so no queue keeps it.
class StreamScope {
 public:
  StreamScope(Queue& queue, void* stream) : queue_(queue) { queue_.use_stream(stream); }
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope() { queue_.use_stream(std::nullopt); }

 private:
  Queue& queue_;
};

void* checked_address(void* address, const std::string& name, const Ints& shape) {
  if (element_count(shape) == 0) return address;
  if (address == nullptr) fail<InputError>("the buffer of '{}' is null", name);
  if (reinterpret_cast<std::uintptr_t>(address) % kBufferAlignment != 0) {
    fail<InputError>("the buffer of '{}' does not start at a multiple of {} bytes", name,
                     kBufferAlignment);
  }
  return address;
}

}  // namespace

ContextCore::ContextCore(std::shared_ptr<EngineCore> engine, std::optional<int> profile)
    : engine_(std::move(engine)), profile_(profile), order_(engine_->backend()) {
  if (profile && (*profile < 0 || *profile >= engine_->profile_count())) {
    fail<InputError>("there is no profile {}: the engine has {}", *profile,
                     engine_->profile_count());
  }
}

ContextCore::Selection ContextCore::select(const Ports& ports, std::vector<Ints> shapes) {
  Selection selection{.shapes = std::move(shapes)};
  for (std::size_t i = 0; i < ports.size(); ++i) {
    check_shape(ports[i], selection.shapes[i]);
    selection.request.shapes[ports[i].name] = selection.shapes[i];
  }
  selection.request.profile =
      choose_profile(engine_->settings(), selection.request.shapes, profile_);
  selection.executor = executor_of(engine_->plan_for(selection.request));
  return selection;
}

ContextCore::Selection& ContextCore::selection_for(const TensorMap& inputs,
                                                   std::vector<Tensor>& ordered) {
  const Ports* ports = &engine_->declared().inputs;
  Ports with_initializers;
  ShapeMap given;
  if (inputs.size() > ports->size()) {
    for (const auto& [name, tensor] : inputs) given[name] = tensor.shape();
    ports = &(with_initializers = engine_->inputs_for(given));
  }
  ordered = order_inputs(*ports, inputs);
  if (!for_run_ || !std::ranges::equal(ordered, for_run_->shapes, {}, &Tensor::shape) ||
      (!given.empty() && given != for_run_->request.shapes)) {
    std::vector<Ints> shapes;
    shapes.reserve(ordered.size());
    for (const Tensor& input : ordered) shapes.push_back(input.shape());
    for_run_ = select(*ports, std::move(shapes));
  }
  return *for_run_;
}

std::shared_ptr<Executor> ContextCore::executor_of(const std::shared_ptr<const Plan>& plan) {
  if (!plan) return nullptr;
  const auto known = std::ranges::find(executors_, plan.get(),
                                       [](const auto& executor) { return &executor->plan(); });
  if (known != executors_.end()) {
    executors_.splice(executors_.begin(), executors_, known);
  } else {
    executors_.push_front(std::make_shared<Executor>(plan));
    executors_.front()->use_workspace(scratch_, scratch_bytes_);
    if (executors_.size() > kMostVariants + engine_->profile_count()) executors_.pop_back();
  }
  return executors_.front();
}

// Calls `action` with the selection's executor, and again if its plan has assumed too much.
template <class Action>
auto ContextCore::with_executor(Selection& selection, const std::function<Tensor(int)>& value_of,
                                Action&& action) {
  while (true) {
    std::shared_ptr<Executor> executor = selection.executor;
    if (!executor) {
      PlanRequest request = selection.request;
      request.value_of = value_of;
      executor = executor_of(engine_->plan_for(request));
    }
    try {
      return action(executor);
    } catch (const AssumptionFailed&) {
      if (selection.request.exact_reshapes) throw;
      PlanRequest exact = selection.request;
      exact.exact_reshapes = exact.exact_broadcasts;
      exact.exact_broadcasts = true;
      selection.executor = executor_of(engine_->plan_for(exact));
      selection.request = std::move(exact);
    }
  }
}

TensorMap ContextCore::run(const TensorMap& inputs) {
  std::vector<Tensor> tensors;
  order_.wait();
  if (!unchecked_.empty()) check();
  return with_executor(
      selection_for(inputs, tensors), [&](int input) { return tensors[input]; },
      [&](const auto& executor) {
        std::vector<Tensor> results = executor->run(tensors);
        TensorMap outputs;
        for (std::size_t i = 0; i < results.size(); ++i) {
          outputs.emplace(executor->plan().graph.outputs[i].name, std::move(results[i]));
        }
        return outputs;
      });
}

Executor& ContextCore::executor_for(const TensorMap& inputs) {
  std::vector<Tensor> tensors;
  order_.wait();
  Selection& selection = selection_for(inputs, tensors);
  return *with_executor(
      selection, [&](int input) { return tensors[input]; },
      [&](const auto& executor) {
        executor->workspace_bytes(selection.shapes);
        return executor;
      });
}

void ContextCore::set_input_shapes(const ShapeMap& shapes) {
  if (for_enqueue_ && for_enqueue_->request.shapes == shapes) return;
  for (const auto& [name, shape] : shapes) index_of(engine_->declared().inputs, name);
  std::vector<Ints> all;
  for (const TensorSpec& input : engine_->signature().inputs) {
    if (shapes.contains(input.name)) {
      all.push_back(shapes.at(input.name));
      continue;
    }
    Ints& fixed = all.emplace_back();
    for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>{-1})) {
      if (dimension.size < 0) fail<InputError>("the shape of input '{}' is not set", input.name);
      fixed.push_back(dimension.size);
    }
  }
  Selection selection = select(engine_->declared().inputs, std::move(all));
  selection.output_shapes.resize(engine_->declared().outputs.size());
  with_executor(selection, {}, [&](const auto& executor) {
    if (!executor) return;
    executor->workspace_bytes(selection.shapes);  // This makes the checks on sizes.
    const Sizes sizes = bind_input_sizes(executor->plan(), selection.shapes);
    std::ranges::transform(
        executor->plan().graph.outputs, selection.output_shapes.begin(),
        [&](const BufferPort& port) { return evaluate_if_known(port.type.shape, sizes); });
  });
  arguments_.clear();
  for (const Ints& shape : selection.shapes) arguments_.push_back({nullptr, shape});
  for_enqueue_ = std::move(selection);
}

ContextCore::Selection& ContextCore::enqueue_selection() {
  if (!for_enqueue_) set_input_shapes({});
  return *for_enqueue_;
}

std::optional<Ints> ContextCore::output_shape(const std::string& name) {
  const int output = index_of(engine_->declared().outputs, name, "output");
  return enqueue_selection().output_shapes[output];
}

bool ContextCore::can_update_in_place(const std::string& input, const std::string& output) {
  const int before = index_of(engine_->declared().inputs, input);
  const int after = index_of(engine_->declared().outputs, output, "output");
  const Selection& selection = enqueue_selection();
  return selection.executor && selection.output_shapes[after] == selection.shapes[before] &&
         selection.executor->can_share_memory(before, after);
}

void ContextCore::claim(const void* address, std::size_t bytes, const std::string* name,
                        bool is_written, int output) {
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  const auto describe = [](const std::string* port) {
    return port != nullptr ? fmt::format("the buffer of '{}'", *port) : "the scratch memory";
  };
  // The inputs' claims come first, in their order.
  for (int i = 0; is_written && i < std::ssize(claims_); ++i) {
    const Claim& other = claims_[i];
    if (std::max(begin, other.begin) >= std::min(begin + bytes, other.end)) continue;
    const bool replaces = output >= 0 && i < std::ssize(arguments_) && begin == other.begin &&
                          begin + bytes == other.end;
    if (replaces && for_enqueue_->executor && for_enqueue_->executor->can_share_memory(i, output))
      continue;
    fail<InputError>("{} overlaps {}{}", describe(name), describe(other.name),
                     replaces ? ", which this model cannot update in place" : "");
  }
  claims_.push_back({begin, begin + bytes, name});
}

void* ContextCore::output_address(const Context::Buffers& buffers,
                                  const Context::Allocator& allocate, const Plan& plan, int output,
                                  const Ints& shape) {
  const BufferPort& port = plan.graph.outputs[output];
  const auto given = buffers.find(port.name);
  void* address =
      given != buffers.end() ? given->second : allocate(port.name, port.type.dtype, shape);
  claim(address, element_count(shape) * size_of(port.type.dtype), &port.name, true, output);
  return checked_address(address, port.name, shape);
}

Queue& ContextCore::copy_queue() {
  if (!copy_queue_) copy_queue_ = engine_->backend().create_queue();
  return *copy_queue_;
}

void ContextCore::copy(void* target, const void* source, std::size_t bytes) {
  order_.wait();
  copy_queue().copy(target, source, bytes);
  copy_queue().synchronize();
}

Tensor ContextCore::read_input(int input, void* stream) {
  const OnnxSignature::Port& port = engine_->declared().inputs[input];
  const StreamScope scope(copy_queue(), stream);
  if (copy_queue().is_capturing()) {
    fail<InputError>("this model cannot be captured in a CUDA graph: the host must read input '{}'",
                     port.name);
  }
  Tensor value = uninitialised_tensor(*port.dtype, arguments_[input].shape);
  copy(value.data(), arguments_[input].data, value.bytes());
  return value;
}

void ContextCore::enqueue(const Context::Buffers& buffers, void* stream,
                          const Context::Allocator& allocate,
                          const std::shared_ptr<const void>& owner) {
  Selection& selection = enqueue_selection();
  const OnnxSignature& declared = engine_->declared();
  for (const auto& [name, address] : buffers) {
    if (std::ranges::count(declared.outputs, name, &OnnxSignature::Port::name) == 0) {
      index_of(declared.inputs, name);
    }
  }
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    const std::string& name = declared.inputs[i].name;
    const auto given = buffers.find(name);
    if (given == buffers.end()) fail<InputError>("input '{}' has no buffer", name);
    arguments_[i].data = checked_address(given->second, name, arguments_[i].shape);
  }
  for (std::size_t i = 0; i < declared.outputs.size(); ++i) {
    const std::string& name = declared.outputs[i].name;
    if (!selection.output_shapes[i] && (buffers.contains(name) || !allocate)) {
      fail<InputError>(
          "the shape of output '{}' depends on the data, so it needs an allocator in "
          "place of a buffer",
          name);
    }
    if (!allocate && !buffers.contains(name)) fail<InputError>("output '{}' has no buffer", name);
  }
  with_executor(
      selection, [&](int input) { return read_input(input, stream); },
      [&](const std::shared_ptr<Executor>& executor) {
        if (std::ranges::find(unchecked_, executor) == unchecked_.end()) {
          if (unchecked_.size() >= kMostVariants) check();
          unchecked_.push_back(executor);
        }
        claims_.clear();
        for (std::size_t i = 0; i < arguments_.size(); ++i) {
          const OnnxSignature::Port& input = declared.inputs[i];
          claim(arguments_[i].data, element_count(arguments_[i].shape) * size_of(*input.dtype),
                &input.name, false);
        }
        if (scratch_ != nullptr) claim(scratch_, scratch_bytes_, nullptr, true);
        const auto address = [&](int output, const Ints& shape) {
          return output_address(buffers, allocate, executor->plan(), output, shape);
        };
        Queue& queue = executor->queue();
        const StreamScope scope(queue, stream);
        order_.begin(queue);
        try {
          executor->enqueue(arguments_, std::cref(address));
        } catch (...) {
          // Some of its kernels may have started.
          if (!queue.is_capturing()) order_.end(queue, owner);
          throw;
        }
        order_.end(queue, owner);
      });
}

TensorMap ContextCore::enqueue_allocating(const Context::Buffers& buffers, void* stream,
                                          const std::shared_ptr<const void>& owner) {
  TensorMap made;
  const auto allocate = [&](const std::string& name, DataType type, const Ints& shape) {
    const StreamScope scope(copy_queue(), stream);
    const std::shared_ptr<void> memory =
        order_.allocate_output(copy_queue(), element_count(shape) * size_of(type));
    return (made[name] = Tensor(type, shape, memory.get(), memory)).data();
  };
  enqueue(buffers, stream, std::cref(allocate), owner);
  return made;
}

void ContextCore::order_before(void* stream) {
  const StreamScope scope(copy_queue(), stream);
  order_.order_before(copy_queue());
}

void ContextCore::check() {
  order_.wait();
  // A replay of the caller's own CUDA graph runs the current executor without any call here.
  if (unchecked_.empty() && for_enqueue_ && for_enqueue_->executor) {
    unchecked_.push_back(for_enqueue_->executor);
  }
  while (!unchecked_.empty()) {
    const std::shared_ptr<Executor> executor = std::move(unchecked_.back());
    unchecked_.pop_back();
    executor->finish();
  }
}

std::size_t ContextCore::scratch_bytes() {
  const Selection& selection = enqueue_selection();
  if (!selection.executor) {
    fail<InputError>("this model's scratch memory depends on the values of its inputs");
  }
  return selection.executor->workspace_bytes(selection.shapes);
}

void ContextCore::set_scratch(void* memory, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(memory) % kScratchAlignment != 0) {
    fail<InputError>("scratch memory must start at a multiple of {} bytes", kScratchAlignment);
  }
  order_.wait();
  scratch_ = memory;
  scratch_bytes_ = bytes;
  for (const auto& executor : executors_) executor->use_workspace(memory, bytes);
  for (const auto* selection : {&for_run_, &for_enqueue_}) {
    if (*selection && (*selection)->executor) (*selection)->executor->use_workspace(memory, bytes);
  }
}

}  // namespace tinforge
