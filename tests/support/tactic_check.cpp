#include "support/tactic_check.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "backends/reference/reference_backend.hpp"
#include "base/convert.hpp"
#include "base/parallel.hpp"
#include "support/devices.hpp"

namespace tinforge::test {
namespace {

// As a float of any width it is NaN, so a stray read shows as well as a stray write.
constexpr std::uint8_t kPoison = 0xFF;
constexpr std::size_t kGuardBytes = 1024;

// The highest level lists the most tactics; a lower one is quicker.
int level_to_test() {
  const char* level = std::getenv("TINFORGE_TEST_LEVEL");
  return level == nullptr ? 5 : std::stoi(level);
}

class GuardedMemory {
 public:
  /// `shift` moves the start off the allocation's generous alignment.
  GuardedMemory(Backend& backend, Queue& queue, std::size_t bytes, std::size_t shift)
      : queue_(queue),
        bytes_(bytes),
        memory_(backend.allocate(bytes + shift + 2 * kGuardBytes)),
        data_(static_cast<std::byte*>(memory_.get()) + shift + kGuardBytes) {
    queue.fill(memory_.get(), kPoison, bytes + shift + 2 * kGuardBytes);
  }

  GuardedMemory(Backend& backend, Queue& queue, const Tensor& content)
      : GuardedMemory(backend, queue, content.bytes(), kBufferAlignment) {
    if (bytes_ > 0) queue.copy(data_, content.data(), bytes_);
  }

  std::byte* data() const { return data_; }

  bool is_intact() const {
    static const std::vector<std::uint8_t> poison(2 * kGuardBytes, kPoison);
    std::vector<std::uint8_t> guards(2 * kGuardBytes);
    queue_.copy(guards.data(), data_ - kGuardBytes, kGuardBytes);
    queue_.copy(guards.data() + kGuardBytes, data_ + bytes_, kGuardBytes);
    queue_.synchronize();
    return guards == poison;
  }

 private:
  Queue& queue_;
  std::size_t bytes_;
  std::shared_ptr<void> memory_;
  std::byte* data_;
};

struct Outcome {
  std::vector<Tensor> outputs;
  std::string fault;
  std::int32_t reported = 0;
};

Outcome run_tactic(Backend& backend, const Tactic& tactic, const Layer& layer, const Sizes& sizes,
                   const std::vector<Tensor>& buffers, int launches) {
  const std::unique_ptr<Queue> queue = backend.create_queue();
  std::vector<std::shared_ptr<const void>> weights;
  std::vector<GuardedMemory> inputs;
  std::vector<const void*> addresses;
  for (int i = 0; i < std::ssize(layer.inputs); ++i) {
    const Operand& operand = layer.inputs[i];
    const Tensor& buffer = buffers[operand.buffer];
    if (const auto derived = operand.is_constant ? tactic.derive_weight(i, buffer) : std::nullopt) {
      addresses.push_back(weights.emplace_back(backend.upload(*derived)).get());
    } else {
      addresses.push_back(inputs.emplace_back(backend, *queue, buffer).data() +
                          byte_offset(operand, sizes));
    }
  }
  std::vector<GuardedMemory> outputs;
  std::vector<void*> targets;
  for (const Operand& output : layer.outputs) {
    targets.push_back(outputs.emplace_back(backend, *queue, buffers[output.buffer]).data() +
                      byte_offset(output, sizes));
  }
  const std::unique_ptr<Launcher> launcher = tactic.prepare(sizes);
  const GuardedMemory scratch(backend, *queue, launcher->scratch_bytes(), 0);
  const Tensor& before = buffers[layer.outputs[0].buffer];
  for (int launch = 0; launch < launches; ++launch) {
    queue->copy(outputs[0].data(), before.data(), before.bytes());
    launcher->launch({addresses, targets[0], scratch.data(), *queue, queue->fault(), 1,
                      std::span(targets).subspan(1)});
  }
  Outcome outcome;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& like = buffers[layer.outputs[i].buffer];
    Tensor& copy = outcome.outputs.emplace_back(uninitialised_tensor(like.type(), like.shape()));
    queue->copy(copy.data(), outputs[i].data(), copy.bytes());
  }
  queue->synchronize();
  outcome.reported = *queue->fault();
  if (!std::ranges::all_of(inputs, &GuardedMemory::is_intact))
    outcome.fault = "it wrote by an input";
  if (!scratch.is_intact()) outcome.fault = "it wrote outside its scratch memory";
  if (!std::ranges::all_of(outputs, &GuardedMemory::is_intact))
    outcome.fault = "it wrote outside its output";
  return outcome;
}

double allowance_of(const Layer& layer) {
  double allowance = rounding_allowance(layer.outputs[0].dtype);
  const auto include = [&](DataType type) {
    allowance = std::max(allowance, rounding_allowance(type));
  };
  if (layer.anchor) include(layer.anchor_type.dtype);
  if (is_8_bit_matmul(layer)) include(layer.inputs[0].dtype);
  if (layer.program && layer.program->may_approximate) include(DataType::float16);
  for (const Instruction& step : layer.program.value_or(Program{}).steps) include(step.type);
  return allowance;
}

Tensor as_floats(const Tensor& quantized) {
  if (is_byte(quantized.type())) return converted(quantized, DataType::float32);
  Tensor values(DataType::float32, quantized.shape());
  std::ranges::transform(
      std::span(static_cast<const std::uint8_t*>(quantized.data()), quantized.size()),
      values.values<float>().begin(), float8_to_float);
  return values;
}

std::string difference_in(const Layer& layer, const Tensor& actual, const Tensor& expected) {
  const double allowance = allowance_of(layer);
  const bool is_rough = layer.program && layer.program->may_approximate;
  if (!is_rough || !is_8_bit_quantized(expected.type()))
    return difference(actual, expected, {allowance, allowance * typical_magnitude(expected)});
  // Rough arithmetic may be one quantisation step off.
  return difference(as_floats(actual), as_floats(expected),
                    {is_byte(expected.type()) ? 0 : 0.126, 1});
}

class TacticCheck {
 public:
  TacticCheck(const Case& test_case, Backend& backend)
      : case_(test_case), backend_(backend), graph_(test_case.layers(backend.capabilities())) {}

  std::vector<std::string> run() {
    make_tactics();
    const Sample sample = case_.sample();
    for (const Sizes& sizes : case_.sizes) run_at(sizes, sample.inputs(sizes));
    // What is not finite must reach the outputs that read it, and no others.
    std::mt19937 random(0);
    const std::vector<Tensor> clean = sample.inputs(case_.sizes[0]);
    for (std::size_t i = 0; i < std::min<std::size_t>(clean.size(), 3); ++i) {
      if (!is_float(clean[i].type())) continue;
      std::vector<Tensor> inputs = clean;
      inputs[i] = with_planted(clean[i], {NAN, HUGE_VAL}, random);
      remark_ = fmt::format(", with a NaN and an infinity in input {}", i);
      run_at(case_.sizes[0], inputs);
    }
    return faults_;
  }

 private:
  struct Candidate {
    const Layer* layer;
    TacticConfig config;
    std::unique_ptr<Tactic> tactic;
    std::string error;
  };

  void make_tactics() {
    const TacticContext context{case_.sizes[0], false, level_to_test(), shared_tuning_cache()};
    for (const Layer& layer : graph_.layers) {
      for (const TacticConfig& config : backend_.candidates(layer, context)) {
        candidates_.push_back({&layer, config});
      }
    }
    parallel_jobs(std::ssize(candidates_), [&](std::int64_t index) {
      Candidate& candidate = candidates_[index];
      try {
        candidate.tactic = backend_.make_tactic(*candidate.layer, candidate.config, context);
      } catch (const UnsupportedError& /*refusal*/) {
        return;
      } catch (const std::exception& error) {
        candidate.error = error.what();
      }
    });
    for (const Candidate& candidate : candidates_) {
      if (!candidate.error.empty()) report(candidate, case_.sizes[0], candidate.error);
    }
  }

  void run_at(const Sizes& sizes, const std::vector<Tensor>& inputs) {
    std::vector<Tensor> buffers;
    for (const Buffer& buffer : graph_.buffers) {
      if (buffer.kind == Buffer::Kind::constant) {
        buffers.push_back(buffer.value);
        continue;
      }
      Tensor& tensor = buffers.emplace_back(buffer.type.dtype, evaluate(buffer.type.shape, sizes));
      if (tensor.size() > 0) std::memset(tensor.data(), kPoison, tensor.bytes());
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) buffers[graph_.inputs[i].buffer] = inputs[i];
    for (const Layer& layer : graph_.layers) {
      if (!has_work(layer, sizes)) continue;
      const Outcome expected =
          run_tactic(*reference_, *make_reference_tactic(layer), layer, sizes, buffers, 1);
      check_layer(layer, sizes, buffers, expected);
      for (std::size_t i = 0; i < layer.outputs.size(); ++i)
        buffers[layer.outputs[i].buffer] = expected.outputs[i];
    }
  }

  void check_layer(const Layer& layer, const Sizes& sizes, const std::vector<Tensor>& buffers,
                   const Outcome& expected) {
    bool has_run = false;
    for (const Candidate& candidate : candidates_) {
      if (candidate.layer != &layer || !candidate.tactic) continue;
      has_run = true;
      try {
        // The second launch meets the scratch memory that the first one left.
        Outcome outcome = run_tactic(backend_, *candidate.tactic, layer, sizes, buffers, 2);
        if (outcome.reported != expected.reported) {
          // A library's infinities cannot be told from overflows.
          if (layer.may_overflow && candidate.config.get("split") != 0 && !remark_.empty())
            continue;
          outcome.fault =
              fmt::format("it reported {}, not {}", outcome.reported, expected.reported);
        }
        for (std::size_t i = 0; i < expected.outputs.size() && outcome.fault.empty(); ++i)
          outcome.fault = difference_in(layer, outcome.outputs[i], expected.outputs[i]);
        if (!outcome.fault.empty()) report(candidate, sizes, outcome.fault);
      } catch (const std::exception& error) {
        report(candidate, sizes, error.what());
      }
    }
    if (!has_run) faults_.push_back("no tactic accepts " + to_string(layer));
  }

  void report(const Candidate& candidate, const Sizes& sizes, const std::string& fault) {
    faults_.push_back(fmt::format("tactic '{}' at sizes {}{}: {}", to_string(candidate.config),
                                  sizes, remark_, fault));
    if (std::exchange(last_shown_, candidate.layer) != candidate.layer) {
      faults_.back() += "\n" + to_string(*candidate.layer);
    }
  }

  const Case& case_;
  Backend& backend_;
  std::shared_ptr<Backend> reference_ = make_reference_backend();
  LayerGraph graph_;
  std::vector<Candidate> candidates_;
  std::vector<std::string> faults_;
  std::string remark_;
  const Layer* last_shown_ = nullptr;
};

}  // namespace

std::vector<std::string> check_tactics(const Case& test_case, Backend& backend) {
  return TacticCheck(test_case, backend).run();
}

double rounding_allowance(DataType type) {
  switch (type) {
    case DataType::bfloat16: return 3e-2;
    // Hopper keeps about 14 bits of a sum of float8 products.
    case DataType::float8_e4m3fn:
    case DataType::float16: return 4e-3;
    case DataType::float32: return 5e-5;
    case DataType::float64: return 1e-12;
    default: return 0;
  }
}

}  // namespace tinforge::test
