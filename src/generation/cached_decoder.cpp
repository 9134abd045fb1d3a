// Runs a checkpoint's engines on caches of a fixed capacity, updated in place. Lengths are data on
// the device, so every step has the same shapes and addresses. A prompt is read alone, on its own
// sequence's part of each cache, so none is padded.
#include "generation/cached_decoder.hpp"

#include <algorithm>

#include "generation/network.hpp"
#include "jit/engine_core.hpp"

namespace tinforge::generation {
namespace {

constexpr std::int64_t kDeviceAlignment = 256;
constexpr std::int64_t kIdBytes = sizeof(std::int64_t);

// The inputs whose names have one prefix, in one allocation. Each is [batch, ...], and has one more
// size that runs decide, its length.
class CacheBlock {
 public:
  CacheBlock(const Engine& engine, std::string_view prefix)
      : backend_(&core_of(engine)->backend()) {
    for (const OnnxSignature::Port& input : core_of(engine)->declared().inputs) {
      if (!input.name.starts_with(prefix)) continue;
      Part& part = parts_.emplace_back(input.name, input.name.substr(prefix.size()));
      part.token_bytes = width_of(input.dtype.value());
      for (const Dim& size : std::span(input.shape.value()).subspan(1)) {
        if (!size.is_constant()) part.length_axis = static_cast<int>(part.shape.size());
        part.shape.push_back(size.is_constant() ? size.value() : 0);
        if (size.is_constant())
          (part.length_axis < 0 ? part.runs : part.token_bytes) *= size.value();
      }
    }
  }

  struct Part {
    std::string input;
    std::string name;
    Ints shape;  ///< Of one sequence.
    int length_axis = -1;
    /// A sequence is so many runs of tokens, each of so many bytes.
    std::int64_t runs = 1;
    std::int64_t token_bytes = 0;
    std::int64_t offset = 0;
  };

  const std::vector<Part>& parts() const { return parts_; }
  std::int64_t length() const { return length_; }
  std::size_t bytes() const { return bytes_; }

  Ints shape_of(const Part& part, std::int64_t batch) const {
    Ints shape = part.shape;
    shape[part.length_axis] = length_;
    shape.insert(shape.begin(), batch);
    return shape;
  }

  std::byte* address_of(const Part& part, std::int64_t row, std::int64_t run = 0) const {
    return static_cast<std::byte*>(memory_.get()) + part.offset +
           (row * part.runs + run) * length_ * part.token_bytes;
  }

  // Keeps the tokens that it holds. The length becomes a multiple of 16, which aligns each
  // sequence.
  void grow(Queue& queue, std::int64_t batch, std::int64_t length) {
    if (length <= length_) return;
    CacheBlock larger = *this;
    larger.allocate(batch, round_up(length, kBufferAlignment));
    for (std::size_t i = 0; memory_ && i < parts_.size(); ++i) {
      for (std::int64_t run = 0; run < batch * parts_[i].runs; ++run) {
        queue.copy(larger.address_of(larger.parts_[i], 0, run), address_of(parts_[i], 0, run),
                   length_ * parts_[i].token_bytes);
      }
    }
    queue.synchronize();
    *this = std::move(larger);
  }

  void clear() {
    memory_.reset();
    length_ = bytes_ = 0;
  }

 private:
  void allocate(std::int64_t batch, std::int64_t length) {
    double wanted = 0;
    for (const Part& part : parts_) wanted += static_cast<double>(part.runs * part.token_bytes);
    wanted *= static_cast<double>(batch) * static_cast<double>(length);
    try {
      if (wanted > static_cast<double>(kMaxElements)) throw DeviceError("no device has so much");
      bytes_ = 0;
      for (Part& part : parts_) {
        part.offset = bytes_;
        bytes_ += round_up(batch * part.runs * length * part.token_bytes, kDeviceAlignment);
      }
      memory_ = backend_->allocate(bytes_);
    } catch (const DeviceError& error) {
      fail<DeviceError>(
          "the cache for {} of {} tokens needs {:.1f} GiB, too much for the device ({}); ask for "
          "fewer tokens or a smaller batch",
          batch == 1 ? "a sequence" : fmt::format("{} sequences", batch), length, wanted / 0x1p30,
          error.what());
    }
    length_ = length;
  }

  Backend* backend_;
  std::vector<Part> parts_;
  std::shared_ptr<void> memory_;
  std::int64_t length_ = 0;
  std::int64_t bytes_ = 0;
};

class CachedDecoder final : public Decoder {
 public:
  CachedDecoder(const CheckpointEngines& engines, const ModelFacts& facts, Queue& queue)
      : engines_(engines),
        facts_(facts),
        queue_(queue),
        past_(engines.decoder, port::kPast),
        source_(engines.decoder, port::kSource),
        context_(engines.decoder.create_context()) {
    if (engines.encoder) encoder_ = engines.encoder->create_context();
    ids_ = context_.allocate(engines.chunk * kIdBytes);
    for (auto* scalar : {&start_, &end_, &source_length_}) *scalar = context_.allocate(kIdBytes);
    logits_ = context_.allocate(facts.vocabulary * sizeof(float));
  }

  void reserve(std::int64_t batch, std::int64_t capacity) override {
    step_buffers_.clear();
    batch_ = batch;
    past_.grow(queue_, batch, capacity);
  }

  void encode(const std::vector<Prompt>& prompts) override {
    if (!encoder_) return;
    const bool reads_tokens = facts_.source == ModelFacts::Source::tokens;
    source_lengths_.clear();
    for (const Prompt& prompt : prompts)
      source_lengths_.push_back(reads_tokens ? std::ssize(prompt.ids)
                                             : facts_.feature_shape[1] / 2);
    source_.grow(queue_, batch_, std::ranges::max(source_lengths_));
    all_source_lengths_ = context_.allocate(batch_ * kIdBytes);
    upload(all_source_lengths_.get(), source_lengths_);
    for (int row = 0; row < batch_; ++row) {
      const Prompt& prompt = prompts[row];
      const std::size_t bytes =
          reads_tokens ? prompt.ids.size() * kIdBytes : prompt.features.bytes();
      const std::shared_ptr<void> input = encoder_->allocate(bytes);
      encoder_->copy(input.get(), reads_tokens ? prompt.ids.data() : prompt.features.data(), bytes);
      Context::Buffers buffers{{reads_tokens ? port::kIds : port::kFeatures, input.get()}};
      for (const auto& part : source_.parts()) buffers[part.input] = source_.address_of(part, row);
      if (reads_tokens) encoder_->set_input_shapes({{port::kIds, {1, source_lengths_[row]}}});
      encoder_->enqueue(buffers, queue_.stream());
      encoder_->check();
    }
  }

  std::int64_t read(int row, std::span<const std::int64_t> ids, std::int64_t start,
                    void* logits) override {
    const std::int64_t count = std::min(std::ssize(ids), engines_.chunk);
    upload(ids_.get(), ids.first(count));
    upload(start_.get(), {&start, 1});
    if (encoder_) upload(source_length_.get(), {&source_lengths_[row], 1});
    step_buffers_.clear();
    context_.enqueue(bind({ids_.get(), start_.get(), logits_.get(), end_.get()},
                          source_length_.get(), row, {1, count}),
                     queue_.stream());
    queue_.copy(logits, logits_.get(), facts_.vocabulary * sizeof(float));
    context_.check();
    return count;
  }

  bool can_step() const override { return true; }

  void step(const Feed& feed) override {
    if (step_buffers_.empty())
      step_buffers_ = bind(feed, all_source_lengths_.get(), 0, {batch_, 1});
    context_.enqueue(step_buffers_, queue_.stream());
  }

  void check() override { context_.check(); }

  void clear() override {
    step_buffers_.clear();
    past_.clear();
    source_.clear();
  }

  std::size_t cache_bytes() const override { return past_.bytes() + source_.bytes(); }

 private:
  void upload(void* target, std::span<const std::int64_t> values) {
    queue_.copy(target, values.data(), values.size_bytes());
    queue_.synchronize();
  }

  // Sets the context's shapes for ids of that shape, and gives the buffers from `row` on.
  Context::Buffers bind(const Feed& feed, void* source_lengths, int row, const Ints& ids) {
    ShapeMap shapes{{port::kIds, ids}, {port::kStarts, {ids[0]}}};
    Context::Buffers buffers{{port::kIds, feed.ids},
                             {port::kStarts, feed.starts},
                             {port::kLogits, feed.logits},
                             {port::kEnds, feed.ends}};
    for (const CacheBlock* block : {&past_, &source_}) {
      for (const auto& part : block->parts()) {
        shapes[part.input] = block->shape_of(part, ids[0]);
        buffers[part.input] = block->address_of(part, row);
        if (block == &past_) buffers[port::kPresent + part.name] = buffers[part.input];
      }
    }
    if (encoder_) {
      shapes[port::kSourceLengths] = {ids[0]};
      buffers[port::kSourceLengths] = source_lengths;
    }
    context_.set_input_shapes(shapes);
    return buffers;
  }

  CheckpointEngines engines_;
  ModelFacts facts_;
  Queue& queue_;
  std::int64_t batch_ = 0;
  CacheBlock past_;
  CacheBlock source_;
  Ints source_lengths_;
  std::shared_ptr<void> all_source_lengths_;
  /// For `read`.
  std::shared_ptr<void> ids_;
  std::shared_ptr<void> start_;
  std::shared_ptr<void> end_;
  std::shared_ptr<void> source_length_;
  std::shared_ptr<void> logits_;
  /// Empty unless the context has a step's shapes.
  Context::Buffers step_buffers_;
  /// Last, so that their destructors wait for the runs before the memory goes.
  Context context_;
  std::optional<Context> encoder_;
};

}  // namespace

std::unique_ptr<Decoder> make_cached_decoder(const CheckpointEngines& engines,
                                             const ModelFacts& facts, Queue& queue) {
  return std::make_unique<CachedDecoder>(engines, facts, queue);
}

}  // namespace tinforge::generation
