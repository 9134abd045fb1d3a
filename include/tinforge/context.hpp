#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tinforge/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

class ContextCore;

/// Runs an engine, which it keeps alive, for one thread at a time. It owns the memory for
/// activations, so make one for each thread and keep it. Its calls take effect in order, whatever
/// streams they name, and it keeps no stream.
class Context {
 public:
  /// Addresses in the device's memory, by input or output name. Each is a multiple of 16.
  using Buffers = std::map<std::string, void*>;
  /// Gives device memory for an output once its shape is known.
  using Allocator = std::function<void*(const std::string& name, DataType type,
                                        const std::vector<std::int64_t>& shape)>;

  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Runs on tensors in host memory, and waits for the result.
  TensorMap run(const TensorMap& inputs);

  /// Sets the shapes for `enqueue`. Inputs of fixed shape may be left out. If it throws, the old
  /// shapes stay.
  void set_input_shapes(const ShapeMap& shapes);
  /// An output's shape at those input shapes; nothing if it depends on the inputs' values.
  std::optional<std::vector<std::int64_t>> output_shape(const std::string& name);
  /// Whether `enqueue` may, at those shapes, be given one buffer for this input and this output.
  /// The output then replaces the input in place, and a TensorScatter of it copies nothing.
  bool can_update_in_place(const std::string& input, const std::string& output);

  /// Starts a run on the caller's buffers and CUDA stream; on the CPU it also finishes it. Outputs
  /// that `buffers` lacks come from `allocate`, as those without an `output_shape` must. It copies
  /// nothing and, once a shape has run, can be captured in a CUDA graph. Only a model with control
  /// flow or sizes that depend on data waits for the device, and refuses capture.
  void enqueue(const Buffers& buffers, void* stream = nullptr, const Allocator& allocate = {});
  /// The same, but it allocates and returns the outputs that `buffers` lacks, and holds `owner`
  /// until the run has finished. Released outputs serve later runs, so that nothing waits: name
  /// each stream that reads one to `order_before`.
  TensorMap enqueue_allocating(const Buffers& buffers, void* stream = nullptr,
                               const std::shared_ptr<const void>& owner = {});
  /// Makes later work on a CUDA stream wait for the runs enqueued so far. The host does not wait.
  void order_before(void* stream);
  /// Waits for the enqueued runs. Throws InputError if one has met a value that it cannot take,
  /// such as an index out of range, or one that overflows a lower precision.
  void check();

  /// Memory on the engine's device, for callers with no CUDA code of their own.
  std::shared_ptr<void> allocate(std::size_t bytes);
  /// Between any two of host and device memory. It waits for enqueued runs, and for the copy.
  void copy(void* target, const void* source, std::size_t bytes);

  /// The device memory that `enqueue` needs for activations at the current shapes.
  std::size_t scratch_bytes();
  /// Uses the caller's memory, aligned to 256 bytes, for that. Contexts of any engines may share it
  /// if they never run at once. Null goes back to the context's own memory.
  void set_scratch(void* memory, std::size_t bytes);

 private:
  friend class Engine;
  explicit Context(std::unique_ptr<ContextCore> core);

  std::unique_ptr<ContextCore> core_;
};

/// Has each thread that runs a Loop call `check` about every 50 ms. An exception from it stops the
/// run, as Ctrl-C does in Python.
void set_interrupt_check(void (*check)());

}  // namespace tinforge

#pragma GCC visibility pop
