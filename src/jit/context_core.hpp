#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "jit/engine_core.hpp"
#include "runtime/executor.hpp"
#include "runtime/stream_order.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// A Context: it finds the plan for each run's inputs, and keeps an Executor for each recent plan.
class ContextCore {
 public:
  ContextCore(std::shared_ptr<EngineCore> engine, std::optional<int> profile);

  const EngineCore& engine() const { return *engine_; }
  TensorMap run(const TensorMap& inputs);
  /// The executor that `run` would use. It lasts until the next call of this context.
  Executor& executor_for(const TensorMap& inputs);

  void set_input_shapes(const ShapeMap& shapes);
  std::optional<Ints> output_shape(const std::string& name);
  bool can_update_in_place(const std::string& input, const std::string& output);
  void enqueue(const Context::Buffers& buffers, void* stream, const Context::Allocator& allocate,
               const std::shared_ptr<const void>& owner = {});
  TensorMap enqueue_allocating(const Context::Buffers& buffers, void* stream,
                               const std::shared_ptr<const void>& owner);
  void order_before(void* stream);
  void check();
  std::shared_ptr<void> allocate(std::size_t bytes) { return engine_->backend().allocate(bytes); }
  void copy(void* target, const void* source, std::size_t bytes);
  std::size_t scratch_bytes();
  void set_scratch(void* memory, std::size_t bytes);

 private:
  /// What is known of runs at one set of shapes.
  struct Selection {
    PlanRequest request;
    std::vector<Ints> shapes;  ///< In the inputs' order.
    /// Null if the plan depends on the inputs' values.
    std::shared_ptr<Executor> executor;
    std::vector<std::optional<Ints>> output_shapes;
  };

  struct Claim {
    std::uintptr_t begin;
    std::uintptr_t end;
    const std::string* name;  ///< Null for the scratch memory.
  };

  Selection select(const std::vector<OnnxSignature::Port>& ports, std::vector<Ints> shapes);
  /// Also gives the tensors in the order of its plan.
  Selection& selection_for(const TensorMap& inputs, std::vector<Tensor>& ordered);
  Selection& enqueue_selection();
  std::shared_ptr<Executor> executor_of(const std::shared_ptr<const Plan>& plan);
  template <class Action>
  auto with_executor(Selection& selection, const std::function<Tensor(int)>& value_of,
                     Action&& action);
  void* output_address(const Context::Buffers& buffers, const Context::Allocator& allocate,
                       const Plan& plan, int output, const Ints& shape);
  /// Notes a buffer of the run that is starting. One that is written may overlap no other.
  void claim(const void* address, std::size_t bytes, const std::string* name, bool is_written,
             int output = -1);
  Queue& copy_queue();
  Tensor read_input(int input, void* stream);

  std::shared_ptr<EngineCore> engine_;
  std::optional<int> profile_;
  std::list<std::shared_ptr<Executor>> executors_;  ///< The most recently chosen first.
  std::optional<Selection> for_run_;
  std::optional<Selection> for_enqueue_;
  std::vector<DeviceTensor> arguments_;
  /// Those with enqueued work that no `check` has seen.
  std::vector<std::shared_ptr<Executor>> unchecked_;
  std::unique_ptr<Queue> copy_queue_;
  void* scratch_ = nullptr;
  std::size_t scratch_bytes_ = 0;
  std::vector<Claim> claims_;
  /// Last, so that its destructor waits for the runs before their memory goes.
  StreamOrder order_;
};

}  // namespace tinforge

#pragma GCC visibility pop
