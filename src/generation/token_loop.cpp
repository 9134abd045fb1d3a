// The token loop. On a GPU the next step is enqueued before a token is copied to the host, so the
// device never waits for the caller. A step that turns out not to be wanted, like those of a
// sequence that has ended in a batch, only writes past that sequence's length.
#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/convert.hpp"
#include "generation/generator.hpp"
#include "jit/engine_core.hpp"
#include "runtime/interrupt.hpp"

namespace tinforge {
namespace {

using generation::ModelFacts;

void check_options(const GenerateOptions& options) {
  if (options.max_tokens < 0) fail<InputError>("max_tokens cannot be {}", options.max_tokens);
  if (!(options.temperature >= 0 && std::isfinite(options.temperature)))
    fail<InputError>("the temperature must be a number from 0 up, not {}", options.temperature);
  if (options.top_k < 0) fail<InputError>("top_k cannot be {}", options.top_k);
  if (!(options.top_p > 0 && options.top_p <= 1))
    fail<InputError>("top_p must be above 0 and at most 1, not {}", options.top_p);
}

// `before` is the number of tokens that the sequence already has.
void check_ids(const Tokens& ids, std::int64_t before, const ModelFacts& facts) {
  for (const std::int64_t id : ids) {
    if (id < 0 || id >= facts.vocabulary)
      fail<InputError>("the token {} is not among the model's {}", id, facts.vocabulary);
  }
  const std::int64_t length = before + std::ssize(ids);
  if (length == 0) fail<InputError>("a prompt needs at least one token");
  if (length >= facts.context_length) {
    fail<InputError>("the {} has {} tokens, which leaves no room in the model's context of {}",
                     before == 0 ? "prompt" : "conversation", length, facts.context_length);
  }
}

void check_features(const Tensor& features, const ModelFacts& facts) {
  if (facts.source != ModelFacts::Source::features) {
    if (features.size() > 0) fail<InputError>("a model of {} takes no features", facts.family);
    return;
  }
  if (features.type() != DataType::float32 || features.shape() != facts.feature_shape) {
    fail<InputError>("a model of {} needs features of float32{} with each prompt, not {}{}",
                     facts.family, to_string(facts.feature_shape), features.type(),
                     to_string(features.shape()));
  }
  if (!std::isfinite(magnitude_bound(features))) fail<InputError>("the features are not finite");
}

}  // namespace

class GenerationCore {
 public:
  GenerationCore(std::shared_ptr<GeneratorCore> generator, const std::vector<Prompt>& prompts,
                 const GenerateOptions& options)
      : generator_(std::move(generator)),
        facts_(generator_->model().facts),
        engine_(*core_of(generator_->model().engine)),
        batch_(std::ssize(prompts)),
        sequences_(batch_),
        cached_(batch_),
        endings_(batch_) {
    if (prompts.empty()) fail<InputError>("there are no prompts");
    std::vector<Tokens> first;
    for (const Prompt& prompt : prompts) {
      check_ids(prompt.ids, 0, facts_);
      check_features(prompt.features, facts_);
      first.push_back(facts_.source == ModelFacts::Source::tokens ? Tokens{facts_.first_token}
                                                                  : prompt.ids);
    }
    const auto allocate = [&](std::int64_t bytes) {
      return memory_.emplace_back(engine_.backend().allocate(batch_ * bytes)).get();
    };
    constexpr std::int64_t kId = sizeof(std::int64_t);
    feed_ = {allocate(kId), allocate(kId), allocate(logits_bytes()), allocate(kId)};
    lane_ = generator_->take_lane();
    extend(first, options);
    lane_->decoder->encode(prompts);
  }
  GenerationCore(const GenerationCore&) = delete;
  GenerationCore& operator=(const GenerationCore&) = delete;

  ~GenerationCore() {
    try {
      lane_->queue->synchronize();
      lane_->decoder->check();
      lane_->decoder->clear();
      generator_->give_back(std::move(lane_));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lane that has failed is dropped.
    }
  }

  void extend(const std::vector<Tokens>& more, const GenerateOptions& options) {
    check_options(options);
    if (std::ssize(more) != batch_)
      fail<InputError>("there are {} sequences to continue, not {}", batch_, more.size());
    if (endings_[0] == Ending::failed)
      fail<InputError>("a generation that has failed cannot go on");
    std::int64_t longest = 0;
    for (std::int64_t row = 0; row < batch_; ++row) {
      check_ids(more[row], std::ssize(sequences_[row]), facts_);
      longest = std::max(longest, std::ssize(sequences_[row]) + std::ssize(more[row]));
    }
    const std::int64_t limit =
        longest + std::min(options.max_tokens, facts_.context_length - longest);
    // If there is no memory for what follows, the last request cannot go on either.
    std::ranges::replace(endings_, Ending::none, Ending::cancelled);
    // A conversation's cache grows by a share, so that it is seldom copied.
    if (limit > capacity_) {
      const std::int64_t roomy =
          std::clamp(capacity_ + capacity_ / 2, limit, facts_.context_length);
      lane_->decoder->reserve(batch_, roomy);
      capacity_ = roomy;
    }
    lane_->sampler.prepare(options, feed_, batch_, limit);
    for (std::int64_t row = 0; row < batch_; ++row)
      sequences_[row].insert(sequences_[row].end(), more[row].begin(), more[row].end());
    stop_tokens_ = options.stop_tokens.value_or(facts_.stop_tokens);
    keeps_logits_ = options.keeps_logits;
    remaining_ = options.max_tokens;
    follows_prompt_ = true;
    is_cancelled_ = false;
    std::ranges::fill(endings_, remaining_ == 0 ? Ending::max_tokens : Ending::none);
  }

  std::optional<Tokens> next() {
    try {
      if (!is_running() || !compute_logits()) return std::nullopt;
      return append(choose());
    } catch (const Error&) {
      std::ranges::fill(endings_, Ending::failed);
      throw;
    }
  }

  void cancel() { is_cancelled_ = true; }
  const std::vector<Tokens>& sequences() const { return sequences_; }
  const std::vector<Ending>& endings() {
    is_running();
    return endings_;
  }
  const Tensor& logits() const { return logits_; }
  std::size_t cache_bytes() const { return lane_->decoder->cache_bytes(); }

 private:
  std::int64_t logits_bytes() const { return facts_.vocabulary * width_of(facts_.logits_type); }

  bool is_running() {
    if (is_cancelled_) std::ranges::replace(endings_, Ending::none, Ending::cancelled);
    return std::ranges::count(endings_, Ending::none) > 0;
  }

  // Returns false if it was cancelled meanwhile.
  bool compute_logits() {
    generation::Decoder& decoder = *lane_->decoder;
    if (!follows_prompt_ && decoder.can_step()) {
      if (!is_ahead_) decoder.step(feed_);
      return true;
    }
    for (int row = 0; row < batch_; ++row) {
      const std::span<const std::int64_t> sequence = sequences_[row];
      while (endings_[row] == Ending::none && cached_[row] < std::ssize(sequence)) {
        check_for_interrupt();
        if (!is_running()) return false;
        cached_[row] += decoder.read(row, sequence.subspan(cached_[row]), cached_[row],
                                     static_cast<std::byte*>(feed_.logits) + row * logits_bytes());
      }
    }
    lane_->queue->copy(feed_.ends, cached_.data(), batch_ * sizeof cached_[0]);
    lane_->queue->synchronize();
    return true;
  }

  Tokens choose() {
    Queue& reader = *lane_->reader;
    lane_->sampler.enqueue(std::exchange(follows_prompt_, false));
    lane_->chosen->record(*lane_->queue);
    // Where a precision was lowered, a step may overflow, and must be checked before its token
    // goes.
    is_ahead_ = remaining_ > 1 && lane_->decoder->can_step() && !keeps_logits_ &&
                !engine_.backend().info().uses_host_memory &&
                engine_.settings().precision == Precision::fp32;
    is_ahead_ ? lane_->decoder->step(feed_) : lane_->decoder->check();
    Tokens tokens(batch_);
    Tensor logits =
        uninitialised_tensor(facts_.logits_type, {keeps_logits_ ? batch_ : 0, facts_.vocabulary});
    lane_->chosen->hold_back(reader);
    reader.copy(tokens.data(), lane_->sampler.tokens(), batch_ * sizeof tokens[0]);
    if (keeps_logits_) reader.copy(logits.data(), feed_.logits, logits.bytes());
    reader.synchronize();
    logits_ = converted(logits, DataType::float32);
    return tokens;
  }

  Tokens append(Tokens tokens) {
    --remaining_;
    for (std::int64_t row = 0; row < batch_; ++row) {
      if (endings_[row] != Ending::none) {
        tokens[row] = Generation::kEnded;
        continue;
      }
      Tokens& sequence = sequences_[row];
      if (tokens[row] < 0) {
        lane_->decoder->check();
        fail<InputError>(
            "the logits after {} tokens are not finite: a weight is damaged, or the model "
            "overflows "
            "its precision and needs fp32",
            sequence.size());
      }
      cached_[row] = std::ssize(sequence);
      sequence.push_back(tokens[row]);
      endings_[row] = std::ranges::count(stop_tokens_, tokens[row]) > 0 ? Ending::stop_token
                      : remaining_ == 0                                 ? Ending::max_tokens
                      : std::ssize(sequence) == facts_.context_length   ? Ending::context_full
                                                                        : Ending::none;
    }
    return tokens;
  }

  std::shared_ptr<GeneratorCore> generator_;
  const ModelFacts& facts_;
  EngineCore& engine_;
  std::int64_t batch_;
  std::vector<Tokens> sequences_;
  /// How many of each sequence's tokens are in the cache.
  Ints cached_;
  std::vector<Ending> endings_;
  std::int64_t capacity_ = 0;
  std::int64_t remaining_ = 0;
  Tokens stop_tokens_;
  bool keeps_logits_ = false;
  bool follows_prompt_ = true;
  /// Whether the step for the next tokens has been enqueued.
  bool is_ahead_ = false;
  std::atomic<bool> is_cancelled_ = false;
  Tensor logits_;
  std::vector<std::shared_ptr<void>> memory_;
  generation::Feed feed_{};
  /// Last, so that its destructor waits for the runs before their memory goes.
  std::unique_ptr<generation::Lane> lane_;
};

std::string_view name_of(Ending ending) {
  constexpr std::array kNames{"none",         "stop_token", "max_tokens",
                              "context_full", "cancelled",  "failed"};
  return kNames.at(static_cast<int>(ending));
}

Generation Generator::generate(const std::vector<Prompt>& prompts,
                               const GenerateOptions& options) const {
  return Generation(std::make_unique<GenerationCore>(core_, prompts, options));
}

Generation::Generation(std::unique_ptr<GenerationCore> core) : core_(std::move(core)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::optional<Tokens> Generation::next() { return core_->next(); }
void Generation::cancel() { core_->cancel(); }
void Generation::extend(const std::vector<Tokens>& more, const GenerateOptions& options) {
  core_->extend(more, options);
}
const std::vector<Tokens>& Generation::sequences() const { return core_->sequences(); }
const std::vector<Ending>& Generation::endings() const { return core_->endings(); }
const Tensor& Generation::logits() const { return core_->logits(); }
std::size_t Generation::cache_bytes() const { return core_->cache_bytes(); }

}  // namespace tinforge
