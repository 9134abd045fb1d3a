#pragma once

#include <memory>
#include <span>

#include "backends/backend.hpp"
#include "generation/config.hpp"

namespace tinforge::generation {

/// The device memory through which a decoder and the sampler feed each other, so that the host
/// need not. Each has a row for each sequence.
struct Feed {
  void* ids;     ///< int64: the token to read next.
  void* starts;  ///< int64: its position.
  void* logits;  ///< [vocabulary], of the model's type for them.
  void* ends;    ///< int64: the position of the token that the logits are for.
};

/// A model's runs and its cache, for one batch at a time. All its work goes to one queue.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// Makes room for sequences of `capacity` tokens, and keeps what the cache holds.
  virtual void reserve(std::int64_t batch, std::int64_t capacity) = 0;
  /// Runs the encoder, if there is one. It follows the first `reserve`.
  virtual void encode(const std::vector<Prompt>& /*prompts*/) {}
  /// Puts some of `ids` in one sequence's cache from `start` on, and returns how many. If that is
  /// all, `logits` gets those that follow the last.
  virtual std::int64_t read(int row, std::span<const std::int64_t> ids, std::int64_t start,
                            void* logits) = 0;
  /// Whether it has `step`. Otherwise each token is `read`.
  virtual bool can_step() const { return false; }
  /// Starts to read one token of every sequence.
  virtual void step(const Feed& /*feed*/) {}
  /// Waits, and throws if a run has failed.
  virtual void check() {}
  /// Frees the cache.
  virtual void clear() = 0;
  virtual std::size_t cache_bytes() const = 0;
};

/// What the token loop must know of a model.
struct ModelFacts : GeneratorInfo {
  enum class Source : std::uint8_t { none, tokens, features };

  DataType logits_type = DataType::float32;
  /// What an encoder reads. After tokens, the decoder begins with `first_token`.
  Source source = Source::none;
  std::int64_t first_token = 0;
  Ints feature_shape;
  /// Tokens that are never chosen, and those that are not chosen straight after a prompt.
  Tokens suppressed;
  Tokens suppressed_first;
};

struct Model {
  Engine engine;
  ModelFacts facts;
  std::function<std::unique_ptr<Decoder>(Queue& queue)> create_decoder;
};

/// Safetensors of a family that `config` names, written with the builder.
Model open_checkpoint(const std::filesystem::path& folder, const Config& config,
                      const GeneratorOptions& options);
/// The decoder of an export, whose file has the inputs that optimum or onnxruntime-genai gives it.
Model open_optimum_export(const std::filesystem::path& file, const Config& config,
                          const GeneratorOptions& options);
Model open_genai_export(const std::filesystem::path& folder, const Config& genai_config,
                        const GeneratorOptions& options);

}  // namespace tinforge::generation
