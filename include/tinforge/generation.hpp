#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tinforge/engine.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

class GenerationCore;
class GeneratorCore;

using Tokens = std::vector<std::int64_t>;

struct Prompt {
  /// What the model continues; for T5, what its encoder reads.
  Tokens ids;
  /// For Whisper: the float32 log-mel spectrogram [bins, frames].
  Tensor features;
};

/// New members are only ever added at the end.
struct GenerateOptions {
  /// For each sequence. The cache is allocated for so many.
  std::int64_t max_tokens = 256;
  /// 0 takes the likeliest token.
  double temperature = 0;
  /// Sampling keeps the `top_k` likeliest tokens, unless it is 0, and then the fewest of those
  /// whose share of the probability reaches `top_p`.
  std::int64_t top_k = 0;
  double top_p = 1;
  /// Sequence i of a batch draws as it would alone with the seed plus i. By default it is random.
  std::optional<std::uint64_t> seed;
  /// A sequence ends after it has given one of these. By default they are the model's.
  std::optional<Tokens> stop_tokens;
  /// Copies each step's logits to the host, which is slower.
  bool keeps_logits = false;
};

/// Why a sequence has ended.
enum class Ending : std::uint8_t { none, stop_token, max_tokens, context_full, cancelled, failed };
std::string_view name_of(Ending ending);

/// A batch of sequences and their cache. It is for one thread at a time, but for `cancel`.
class Generation {
 public:
  /// What `next` gives for a sequence that has ended.
  static constexpr std::int64_t kEnded = -1;

  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  ~Generation();

  /// A token for each sequence, or nothing once all have ended. The first call reads the prompts.
  std::optional<Tokens> next();
  /// Ends all sequences. A `next` in another thread returns after its present step.
  void cancel();
  /// Continues each sequence with more ids, which may be none, after the tokens that it has given.
  /// What is in the cache is not read again. If it throws InputError, nothing has changed.
  void extend(const std::vector<Tokens>& more, const GenerateOptions& options = {});

  /// Each sequence so far, prompts included. One of an encoder's source holds the decoder's tokens.
  const std::vector<Tokens>& sequences() const;
  const std::vector<Ending>& endings() const;
  /// With `keeps_logits`: the float32 [batch, vocabulary] from which the last tokens were chosen.
  const Tensor& logits() const;
  /// The device memory that the cache takes.
  std::size_t cache_bytes() const;

 private:
  friend class Generator;
  explicit Generation(std::unique_ptr<GenerationCore> core);

  std::unique_ptr<GenerationCore> core_;
};

struct GeneratorInfo {
  /// The `model_type` of its configuration.
  std::string family;
  std::int64_t vocabulary = 0;
  /// The most tokens in a sequence, its prompts included.
  std::int64_t context_length = 0;
  Tokens stop_tokens;
};

/// A model that generates tokens. Copies share it, and any number of threads may use it.
class Generator {
 public:
  /// For Tinforge's own use; call `open_generator`.
  explicit Generator(std::shared_ptr<GeneratorCore> core) : core_(std::move(core)) {}

  const GeneratorInfo& info() const;
  /// The decoder's, for its `info` and `cache_report`.
  const Engine& engine() const;

  /// Checks the prompts and allocates their cache. The Generation keeps the model alive.
  Generation generate(const std::vector<Prompt>& prompts,
                      const GenerateOptions& options = {}) const;

 private:
  std::shared_ptr<GeneratorCore> core_;
};

struct GeneratorOptions {
  /// For a checkpoint, the precision is by default float32 on the CPU, and its own on a GPU. The
  /// generator sets the shapes, and the guard's inputs.
  EngineOptions engine;
  /// The batch that decoding is tuned for. Any other runs too.
  int batch_size = 1;
};

/// Opens, through the cache, a folder that holds `config.json` with safetensors or with an export
/// of optimum, or one of onnxruntime-genai.
Generator open_generator(const std::string& folder, const GeneratorOptions& options = {});

}  // namespace tinforge

#pragma GCC visibility pop
