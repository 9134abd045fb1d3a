// Runs an exported decoder. A State carries its caches on the device, and each sequence has one of
// its own, so none is padded.
#include "generation/exported_decoder.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "tinforge/state.hpp"

namespace tinforge::generation {
namespace {

// [1, heads, capacity, head size], with zeros after each head's tokens.
Tensor with_capacity(const Tensor& cache, std::int64_t capacity) {
  const Ints& shape = cache.shape();
  Tensor larger(cache.type(), {1, shape[1], capacity, shape[3]});
  for (std::int64_t head = 0; head < shape[1] && cache.size() > 0; ++head) {
    std::memcpy(static_cast<std::byte*>(larger.data()) + head * (larger.bytes() / shape[1]),
                static_cast<const std::byte*>(cache.data()) + head * (cache.bytes() / shape[1]),
                std::min(cache.bytes(), larger.bytes()) / shape[1]);
  }
  return larger;
}

// Gives an engine those inputs that it has, in its own types.
struct Feeder {
  const Engine& engine;
  TensorMap inputs;

  void give(const std::string& name, const Tensor& value) {
    if (const TensorSpec* spec = find_port(engine.signature().inputs, name))
      inputs[name] = converted(value, spec->type.value());
  }
  void give_row(const std::string& name, const Ints& values) {
    give(name, integer_tensor(DataType::int64, {1, std::ssize(values)}, values));
  }
  TensorMap run() const { return engine.create_context().run(inputs); }
};

class ExportedDecoder final : public Decoder {
 public:
  ExportedDecoder(Export model, Queue& queue) : model_(std::move(model)), queue_(queue) {}

  void reserve(std::int64_t batch, std::int64_t capacity) override {
    while (std::ssize(states_) < batch) {
      State& state = states_.emplace_back(model_.decoder, model_.carried);
      for (const auto& [name, empty] : model_.first) state.set(name, empty);
    }
    lengths_.resize(batch);
    if (model_.caches == Export::Caches::copied) return;
    try {
      for (State& state : states_) {
        for (const auto& [name, empty] : model_.first)
          state.set(name, with_capacity(state.get(name), capacity));
      }
    } catch (const DeviceError& error) {
      fail<DeviceError>("the cache for {} tokens is too large for the device ({}); ask for fewer",
                        batch * capacity, error.what());
    }
    std::ranges::fill(lengths_, capacity);
  }

  void encode(const std::vector<Prompt>& prompts) override {
    if (!model_.source) return;
    const Export::Ports& ports = model_.ports;
    for (std::size_t row = 0; row < prompts.size(); ++row) {
      Feeder encoder{model_.source->encoder};
      encoder.give_row(ports.ids, prompts[row].ids);
      encoder.give_row(ports.mask, Ints(prompts[row].ids.size(), 1));
      encoder.give(ports.features,
                   prompts[row].features.reshaped(with_batch(prompts[row].features)));
      const Tensor encoded = encoder.run().at(encoder.engine.signature().outputs.at(0).name);
      if (encoded.shape().size() != 3)
        fail<ModelError>("the encoder's result has shape {}", to_string(encoded.shape()));
      Feeder projections{model_.source->projections};
      // They may read the batch size off the decoder's ids.
      projections.give_row(ports.ids, {0});
      Feeder held{model_.decoder};
      for (Feeder* feeder : {&projections, &held}) {
        feeder->give(ports.encoded, encoded);
        feeder->give_row(ports.source_mask, Ints(encoded.shape()[1], 1));
      }
      for (const auto& [name, value] : projections.run())
        held.give(std::string(kPastPrefix) + name.substr(kPresentPrefix.size()), value);
      for (const auto& [name, value] : held.inputs) {
        states_[row].set(name, value);
        source_bytes_ += value.bytes();
      }
    }
  }

  std::int64_t read(int row, std::span<const std::int64_t> ids, std::int64_t start,
                    void* logits) override {
    const Export::Ports& ports = model_.ports;
    const std::int64_t count =
        std::min(std::ssize(ids), start == 0 ? model_.first_chunk : model_.later_chunk);
    Ints positions(count);
    std::iota(positions.begin(), positions.end(), start);
    if (model_.caches == Export::Caches::copied) lengths_[row] = start + count;
    Ints mask(start + count, 1);
    const bool starts = start == 0 && model_.starter;
    if (model_.caches == Export::Caches::shared && !starts) mask.resize(lengths_[row]);
    Feeder feeder{starts ? model_.starter.value() : model_.decoder};
    feeder.give_row(ports.ids, {ids.begin(), ids.begin() + count});
    feeder.give_row(ports.mask, mask);
    feeder.give_row(ports.positions, positions);
    feeder.give(ports.has_past, integer_tensor(DataType::boolean, {1}, {start > 0 ? 1 : 0}));
    feeder.give(kPastMarker, Tensor(DataType::uint8, {start}));
    const Tensor all =
        (starts ? start_caches(row, feeder) : states_[row].run(feeder.inputs)).at(ports.logits);
    if (all.size() == 0 || all.shape().empty() || all.shape().back() != model_.vocabulary) {
      fail<ModelError>("the logits have shape {}, but the vocabulary has {} tokens",
                       to_string(all.shape()), model_.vocabulary);
    }
    const std::size_t bytes = model_.vocabulary * size_of(all.type());
    queue_.copy(logits, static_cast<const std::byte*>(all.data()) + all.bytes() - bytes, bytes);
    queue_.synchronize();
    return count;
  }

  void clear() override {
    states_.clear();
    lengths_.clear();
    source_bytes_ = 0;
  }

  std::size_t cache_bytes() const override {
    std::size_t token_bytes = 0;
    for (const auto& [name, empty] : model_.first)
      token_bytes += empty.shape()[1] * empty.shape()[3] * size_of(empty.type());
    const std::size_t copies = model_.caches == Export::Caches::copied ? 2 : 1;
    return source_bytes_ + copies * token_bytes * std::reduce(lengths_.begin(), lengths_.end());
  }

 private:
  TensorMap start_caches(int row, Feeder& starter) {
    for (const auto& [name, empty] : model_.first) starter.give(name, empty);
    TensorMap results = starter.run();
    for (const auto& [past, present] : model_.carried) {
      const Tensor& cache = results.at(present);
      if (cache.shape().size() != 4)
        fail<ModelError>("the cache '{}' has shape {}", present, to_string(cache.shape()));
      const bool is_copied = model_.caches == Export::Caches::copied;
      states_[row].set(past, is_copied ? cache : with_capacity(cache, lengths_[row]));
    }
    return results;
  }

  static Ints with_batch(const Tensor& tensor) {
    Ints shape = tensor.shape();
    shape.insert(shape.begin(), 1);
    return shape;
  }

  Export model_;
  Queue& queue_;
  std::vector<State> states_;
  Ints lengths_;  ///< Of the caches.
  std::size_t source_bytes_ = 0;
};

}  // namespace

const TensorSpec* find_port(const std::vector<TensorSpec>& specs, const std::string& name) {
  const auto found = std::ranges::find(specs, name, &TensorSpec::name);
  return found == specs.end() ? nullptr : &*found;
}

std::unique_ptr<Decoder> make_exported_decoder(const Export& model, Queue& queue) {
  return std::make_unique<ExportedDecoder>(model, queue);
}

}  // namespace tinforge::generation
