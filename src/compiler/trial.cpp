#include "compiler/trial.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "base/convert.hpp"

namespace tinforge {
namespace {

// A prime, so that no stride sees the pattern repeat.
constexpr std::int64_t kPatternLength = 32749;
constexpr double kSecondsPerSample = 150e-6;
constexpr int kMostLaunchesPerSample = 12;
// A launch that takes longer is not waiting for its weights.
constexpr double kLongestColdLaunch = 2e-3;
constexpr std::int64_t kFewestColdBytes = 16 << 10;
constexpr std::size_t kMostFillerBytes = 128 << 20;

// Integers are 0, 1 and 2.
Tensor pattern(DataType type, int seed, double reach = 0.5) {
  std::minstd_rand random(seed + 1);
  if (!is_float(type) && type != DataType::boolean) {
    Ints values(kPatternLength);
    for (std::int64_t& value : values) value = std::array{0, 0, 0, 1, 2, 2, 2}[random() % 7];
    return integer_tensor(is_opaque(type) ? DataType::uint8 : type, {kPatternLength}, values);
  }
  std::uniform_real_distribution<double> spread(-reach, reach);
  std::vector<double> values(kPatternLength);
  for (double& value : values) value = is_float(type) ? spread(random) : spread(random) > 0;
  return float_tensor(type, {kPatternLength}, values);
}

void repeat(const Tensor& source, void* target, std::size_t bytes, const auto& copy) {
  copy(target, source.data(), std::min(bytes, source.bytes()));
  for (std::size_t done = source.bytes(); done < bytes; done *= 2) {
    copy(static_cast<std::byte*>(target) + done, target, std::min(done, bytes - done));
  }
}

// Batches that are worth packing are mostly padding.
constexpr std::int64_t kTokensPerLiveOne = 3;

// A causal mask's, with the last query on the last key. A mask of keys alone is nearly all zeros.
Tensor causal_tiles(const Ints& shape) {
  Tensor tiles(DataType::uint8, shape);
  const std::int64_t down = shape.end()[-2];
  const std::int64_t across = shape.back();
  for (std::int64_t i = 0; i < tiles.size(); ++i) {
    const std::int64_t diagonal = std::max<std::int64_t>(i / across % down + across - down, 0);
    const MaskTile kind = i % across < diagonal    ? MaskTile::zeros
                          : i % across == diagonal ? MaskTile::mixed
                                                   : MaskTile::hidden;
    tiles.values<std::uint8_t>()[i] = static_cast<std::uint8_t>(kind);
  }
  return tiles;
}

// For an input that decides how much work there is, or where loads go.
std::optional<Tensor> telling_input(const LayerGraph& graph, const Layer& layer, int input,
                                    const Sizes& sizes) {
  if (!layer.device_symbol.empty() && input + 1 == std::ssize(layer.inputs))
    return integer_tensor(DataType::int64, {1},
                          {ceil_div(sizes.at(layer.device_symbol), kTokensPerLiveOne)});
  const auto* attention = layer.as<op::Attention>();
  if (attention == nullptr) return std::nullopt;
  const Operand& operand = layer.inputs[input];
  if (input >= attention->operands())
    return operand.is_constant ? std::optional(graph.buffers[operand.buffer].value) : std::nullopt;
  const Ints shape = evaluate(operand.shape, sizes);
  if (attention->has_mask_tiles && input == attention->tiles_at()) return causal_tiles(shape);
  if (input != attention->extents_at()) return std::nullopt;
  const std::int64_t keys = layer.inputs[1].shape[1].evaluate(sizes);
  if (attention->has_lengths) return integer_tensor(DataType::int64, shape, Ints(shape[0], keys));
  const std::int64_t length = ceil_div(keys / shape[0], kTokensPerLiveOne);
  Ints spans;
  for (std::int64_t i = 0; i < shape[0]; ++i) spans.insert(spans.end(), {i * length, 0, length});
  return integer_tensor(DataType::int64, shape, spans);
}

// Whether a load's place depends on data that no check has seen.
bool follows_data(const Layer& layer, const Program& program) {
  std::vector<bool> is_data;
  for (const Instruction& step : program.steps) {
    if (step.offset != Instruction::kNone && is_data[step.offset]) return true;
    bool own = step.kind == Instruction::Kind::load && !layer.inputs[step.input].is_constant;
    for (const int other : step.dependencies()) own |= is_data[other];
    is_data.push_back(own && step.opcode != Opcode::checked_index);
  }
  return false;
}

std::size_t count_differences(const std::vector<double>& a, const std::vector<double>& b,
                              double tolerance) {
  double squares = 0;
  for (const double x : a) squares += std::isfinite(x) ? x * x : 0;
  const double typical = std::sqrt(squares / static_cast<double>(a.size()));
  std::size_t differences = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const bool is_same = a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
    if (!is_same && !(std::abs(a[i] - b[i]) <= tolerance * (std::abs(a[i]) + typical)))
      ++differences;
  }
  return differences;
}

}  // namespace

bool can_try(const Layer& layer) {
  if (layer.as<op::Scatter>() || layer.as<op::Gather>() || layer.is_in_place) return false;
  // Nothing says whether code from outside takes its integers as indices.
  if (layer.as<op::External>()) {
    return std::ranges::none_of(layer.inputs, [](const Operand& input) {
      return is_integer(input.dtype) && size_of(input.dtype) >= 4;
    });
  }
  if (layer.mask && follows_data(layer, layer.mask->program)) return false;
  return !layer.program || std::ranges::none_of(layer.program->steps, [](const Instruction& step) {
    return step.offset != Instruction::kNone;
  });
}

Testbed make_testbed(Backend& backend, std::size_t weight_bytes) {
  Testbed bed{backend, backend.create_queue()};
  const std::size_t cache = backend.info().cache_bytes;
  if (cache > 0 && weight_bytes > cache / 2) {
    bed.cache_filler_bytes = std::min(2 * cache, kMostFillerBytes);
    bed.cache_filler = backend.allocate(bed.cache_filler_bytes);
  }
  return bed;
}

Trial::Trial(Testbed& bed, const LayerGraph& graph, const Layer& layer, Sizes sizes)
    : bed_(bed),
      graph_(graph),
      layer_(layer),
      sizes_(std::move(sizes)),
      weights_(layer.inputs.size()) {
  for (int i = 0; i < std::ssize(layer.inputs); ++i) {
    const TensorType& type = graph.buffers[layer.inputs[i].buffer].type;
    const Ints shape = evaluate(type.shape, sizes_);
    if (const auto telling = telling_input(graph, layer, i, sizes_)) {
      inputs_.push_back({bed.backend.upload(*telling)});
      continue;
    }
    inputs_.push_back({made_up(type.dtype, element_count(shape), i)});
    if (!layer.inputs[i].is_constant) continue;
    weights_[i] = uninitialised_tensor(type.dtype, shape);
    if (weights_[i].bytes() == 0) continue;
    // Large weights would make a recurrence chaotic, so that no two tactics could agree.
    const double reach =
        layer.as<op::Recurrence>() ? 1 / std::sqrt(static_cast<double>(shape[0]) + 1) : 0.5;
    repeat(pattern(type.dtype, i, reach), weights_[i].data(), weights_[i].bytes(), std::memcpy);
    wants_cold_weights_ |= bed.cache_filler && weights_[i].bytes() >= kFewestColdBytes;
  }
  for (std::size_t i = 0; i < layer.outputs.size(); ++i) {
    outputs_.push_back(bed.backend.allocate(output_bytes(i)));
  }
}

std::int64_t Trial::output_bytes(std::size_t output) const {
  return byte_count(graph_.buffers[layer_.outputs[output].buffer].type, sizes_);
}

std::shared_ptr<const void> Trial::made_up(DataType type, std::int64_t count, int seed) {
  const std::size_t bytes = count * size_of(type);
  std::shared_ptr<void> memory = bed_.backend.allocate(bytes);
  const Tensor source = pattern(type, seed);
  repeat(source, memory.get(), bytes,
         [&](void* to, const void* from, std::size_t size) { bed_.queue->copy(to, from, size); });
  bed_.queue->synchronize();
  return memory;
}

void Trial::add_copies(Copies& copies, std::size_t bytes) {
  while (wants_cold_weights_ && std::ssize(copies) < launches_per_sample_) {
    const std::shared_ptr<void> copy = bed_.backend.allocate(bytes);
    bed_.queue->copy(copy.get(), copies[0].get(), bytes);
    copies.push_back(copy);
  }
}

Trial::Entry Trial::enter(const Tactic& tactic) {
  Entry entry{tactic.prepare(sizes_), std::vector<Copies>(inputs_.size())};
  if (scratch_.empty() || entry.launcher->scratch_bytes() > scratch_bytes_) {
    scratch_.push_back(bed_.backend.allocate(entry.launcher->scratch_bytes()));
    scratch_bytes_ = entry.launcher->scratch_bytes();
  }
  std::vector<std::size_t> derived_bytes(inputs_.size());
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    if (!layer_.inputs[i].is_constant) continue;
    if (const auto derived = tactic.derive_weight(i, weights_[i])) {
      entry.derived[i] = {bed_.backend.upload(*derived)};
      derived_bytes[i] = derived->bytes();
    }
  }
  launch(entry, 0);
  if (launches_per_sample_ == 0) {
    const double seconds = bed_.queue->time([&] { launch(entry, 0); });
    launches_per_sample_ = static_cast<int>(
        std::clamp<double>(kSecondsPerSample / std::max(seconds, 1e-9), 1, kMostLaunchesPerSample));
    wants_cold_weights_ &= seconds < kLongestColdLaunch;
  }
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (!entry.derived[i].empty()) {
      add_copies(entry.derived[i], derived_bytes[i]);
    } else if (weights_[i].bytes() >= kFewestColdBytes) {
      add_copies(inputs_[i], weights_[i].bytes());
    }
  }
  if (!tactic.runs_on_host()) {
    entry.cuda_graph = bed_.queue->record([&] {
      for (int turn = 0; turn < launches_per_sample_; ++turn) launch(entry, turn);
    });
  }
  return entry;
}

void Trial::launch(Entry& entry, int turn) {
  std::vector<const void*> addresses;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const bool is_derived = !entry.derived[i].empty();
    const Copies& copies = is_derived ? entry.derived[i] : inputs_[i];
    addresses.push_back(static_cast<const std::byte*>(copies[turn % copies.size()].get()) +
                        (is_derived ? 0 : byte_offset(layer_.inputs[i], sizes_)));
  }
  std::byte* output =
      static_cast<std::byte*>(outputs_[0].get()) + byte_offset(layer_.outputs[0], sizes_);
  std::vector<void*> more_outputs;
  for (const auto& memory : std::span(outputs_).subspan(1)) more_outputs.push_back(memory.get());
  entry.launcher->launch({addresses, output, scratch_.back().get(), *bed_.queue,
                          bed_.queue->fault(), 1, more_outputs});
}

double Trial::sample(Entry& entry) {
  Queue& queue = *bed_.queue;
  if (wants_cold_weights_) queue.fill(bed_.cache_filler.get(), 0, bed_.cache_filler_bytes);
  const double seconds = queue.time([&] {
    if (entry.cuda_graph) return entry.cuda_graph->replay(queue);
    for (int turn = 0; turn < launches_per_sample_; ++turn) launch(entry, turn);
  });
  return seconds / launches_per_sample_;
}

Trial::Outputs Trial::outputs_of(Entry& entry) {
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    bed_.queue->fill(outputs_[i].get(), 0xFF, output_bytes(i));
  }
  // Made-up tiles do not describe the made-up mask.
  if (const auto* attention = layer_.as<op::Attention>();
      attention != nullptr && attention->has_mask_tiles) {
    const int tiles = attention->tiles_at();
    bed_.queue->fill(const_cast<void*>(inputs_[tiles][0].get()),
                     static_cast<std::uint8_t>(MaskTile::mixed),
                     element_count(evaluate(layer_.inputs[tiles].shape, sizes_)));
  }
  // A library computes all rows.
  if (!layer_.device_symbol.empty()) {
    bed_.queue->copy(const_cast<void*>(inputs_.back()[0].get()), &sizes_.at(layer_.device_symbol),
                     sizeof(std::int64_t));
  }
  launch(entry, 0);
  Outputs outputs;
  for (std::size_t i = 0; i < outputs_.size(); ++i) outputs.push_back(parts_of(i));
  return outputs;
}

std::vector<double> Trial::parts_of(std::size_t output) {
  constexpr std::int64_t kWindows = 4;
  constexpr std::int64_t kWindowLength = 1 << 15;
  Queue& queue = *bed_.queue;
  const DataType stored = layer_.outputs[output].dtype;
  const DataType type = is_opaque(stored) || stored == DataType::boolean ? DataType::uint8 : stored;
  const std::int64_t width = width_of(type);
  const std::int64_t count = output_bytes(output) / width;
  const std::int64_t length = std::min(kWindowLength, ceil_div(count, kWindows));
  Tensor parts = uninitialised_tensor(type, {kWindows, length});
  for (std::int64_t window = 0; window < kWindows; ++window) {
    const std::int64_t start = (count - length) * window / (kWindows - 1);
    queue.copy(static_cast<std::byte*>(parts.data()) + window * length * width,
               static_cast<std::byte*>(outputs_[output].get()) + start * width, length * width);
  }
  queue.synchronize();
  return to_vector<double>(parts);
}

bool Trial::agree(const Outputs& a, const Outputs& b, bool allows_tf32) const {
  const auto is_narrow = [](const Operand& operand) {
    return is_half(operand.dtype) || operand.dtype == DataType::float8_e4m3fn;
  };
  const bool rounds = std::ranges::any_of(layer_.inputs, is_narrow) ||
                      std::ranges::any_of(layer_.outputs, is_narrow);
  const double tolerance = rounds ? 4e-2 : allows_tf32 ? 1e-2 : 1e-3;
  return std::ranges::equal(a, b, [&](const auto& x, const auto& y) {
    // A program may hold a step, such as floor, that turns a rounding into a jump.
    return count_differences(x, y, tolerance) <= (layer_.program ? x.size() / 500 : 0);
  });
}

}  // namespace tinforge
