#pragma once

#include "generation/export_edits.hpp"
#include "generation/model.hpp"

namespace tinforge::generation {

/// The engines of an export, and how they are fed.
struct Export {
  /// How a cache gets its new tokens: by a copy, in GroupQueryAttention, or by `append_in_place`.
  enum class Caches : std::uint8_t { copied, shared, appended };
  struct Ports {
    std::string ids = "input_ids";
    std::string mask = "attention_mask";
    std::string positions = "position_ids";
    std::string has_past = "use_cache_branch";
    std::string logits = "logits";
    std::string features = "input_features";
    std::string encoded = "encoder_hidden_states";
    std::string source_mask = "encoder_attention_mask";
  };
  /// An encoder, and the decoder's projections of its result to keys and values.
  struct Source {
    Engine encoder;
    Engine projections;
  };

  Engine decoder;
  Ports ports;
  Carried carried;
  /// The empty caches.
  TensorMap first;
  Caches caches = Caches::copied;
  std::int64_t vocabulary = 0;
  /// The most tokens that a run reads: at the start, and after a past.
  std::int64_t first_chunk = 0;
  std::int64_t later_chunk = 0;
  std::optional<Source> source;
  /// Reads the first chunk and gives its caches, if `decoder` cannot.
  std::optional<Engine> starter;
};

/// How optimum starts the names of caches, as inputs and as outputs.
inline constexpr std::string_view kPastPrefix = "past_key_values.";
inline constexpr std::string_view kPresentPrefix = "present.";

const TensorSpec* find_port(const std::vector<TensorSpec>& specs, const std::string& name);

std::unique_ptr<Decoder> make_exported_decoder(const Export& model, Queue& queue);

}  // namespace tinforge::generation
