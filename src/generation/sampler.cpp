// Sampling as small graphs that follow the decoder's on the device. They are engines of their own,
// so that no option compiles the model again, and a greedy step pays for no sort. A token is drawn
// by inverse transform, with uniform numbers that the host makes beforehand for each position.
#include "generation/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/convert.hpp"
#include "tinforge/graph.hpp"

namespace tinforge::generation {
namespace {

constexpr double kNowhere = HUGE_VAL;
// Rows are reduced in parts of this length first, so that a batch of one fills a GPU.
constexpr std::int64_t kPartLength = 1024;
constexpr std::int64_t kLargestVocabulary = 1 << 24;  // Positions are exact in float32.
constexpr double kLowestTemperature = 1e-30;

bool suppresses(const ModelFacts& facts) {
  return !facts.suppressed.empty() || !facts.suppressed_first.empty();
}

// The float32 position of the first true element along the last axis, or kNowhere.
GraphValue first_place(GraphBuilder& g, const GraphValue& is_found, const GraphValue& places) {
  return g.min(g.where(is_found, places, kNowhere), {-1}, true);
}

// Element `places` [batch, n] of each row of `rows`.
GraphValue take_from_rows(GraphBuilder& g, const GraphValue& rows, const GraphValue& places) {
  const GraphValue firsts = g.arange("batch").reshape({"batch", 1}) * g.size(rows.shape()[1]);
  return g.gather(rows.reshape({-1}), firsts + places);
}

GraphValue as_index(GraphBuilder& g, const GraphValue& place) {
  return g.where(place < kNowhere, place, 0.0).cast(DataType::int64);
}

// The result is [batch, 1], and kNowhere unless the largest logit is finite.
GraphValue likeliest(GraphBuilder& g, const GraphValue& logits, std::int64_t vocabulary) {
  const std::int64_t parts = ceil_div(vocabulary, kPartLength);
  const GraphValue places =
      g.arange(parts * kPartLength).reshape({parts, kPartLength}).cast(DataType::float32);
  const GraphValue padded =
      g.pad(logits, 1, 0, parts * kPartLength - vocabulary).reshape({"batch", parts, kPartLength});
  const GraphValue x = g.where(places < static_cast<double>(vocabulary), padded, -HUGE_VAL);
  const GraphValue winners =
      first_place(g, g.equal(x, g.max(x, {2}, true)), places).reshape({"batch", parts});
  // Reading the peaks again spares the launches that would store them. A part with a NaN has none.
  const GraphValue bests =
      g.where(winners < kNowhere, take_from_rows(g, logits, as_index(g, winners)), NAN);
  return first_place(g, g.equal(bests, g.max(bests, {1}, true)) & (g.abs(bests) < HUGE_VAL),
                     winners);
}

// In rows that descend, top-p keeps each token that has less than that share before it.
GraphValue draw_place(GraphBuilder& g, const GraphValue& logits, const GraphValue& ends,
                      bool has_top_p) {
  const GraphValue temperature = g.input("temperature", DataType::float32, {});
  const GraphValue draws = g.input("draws", DataType::float32, {"batch", "positions"});
  const GraphValue draw = take_from_rows(g, draws, ends.reshape({"batch", 1}));
  const GraphValue weights = g.exp((logits - g.max(logits, {1}, true)) / temperature);
  const GraphValue sums = g.cumsum(weights, 1);
  const GraphValue places = g.arange(logits.shape()[1]).cast(DataType::float32);
  GraphValue is_kept = weights > 0.0;
  if (has_top_p) {
    const GraphValue share = g.input("top_p", DataType::float32, {}) * sums.slice(1, -1, 1);
    is_kept = is_kept & ((sums - weights < share) | g.equal(places, 0.0));
  }
  const GraphValue total = g.max(g.where(is_kept, sums, 0.0), {1}, true);
  return first_place(g, is_kept & (sums >= draw * total), places);
}

void write_sampler(GraphBuilder& g, const ModelFacts& facts, Method method) {
  GraphValue logits =
      g.input("logits", facts.logits_type, {"batch", facts.vocabulary}).cast(DataType::float32);
  const GraphValue ends = g.input("ends", DataType::int64, {"batch"});
  const GraphValue last = g.input("last_position", DataType::int64, {});
  if (suppresses(facts)) logits = logits + g.input("bias", DataType::float32, {facts.vocabulary});
  std::optional<GraphValue> order;
  if (method == Method::among_likeliest) {
    // It has no elements, and only carries its size.
    g.input("candidates", DataType::uint8, {"k", 0});
    order = g.top_k(logits, "k");
    logits = take_from_rows(g, logits, *order);
  }
  const GraphValue place = method == Method::greedy
                               ? likeliest(g, logits, facts.vocabulary)
                               : draw_place(g, logits, ends, order.has_value());
  const GraphValue ids = order ? take_from_rows(g, *order, as_index(g, place)) : as_index(g, place);
  const GraphValue tokens = g.where(place < kNowhere, ids, std::int64_t{-1});
  g.output("ids", g.maximum(tokens, std::int64_t{0}));
  g.output("tokens", tokens);
  g.output("starts", g.minimum(ends, last));
}

Tensor bias_against(std::int64_t vocabulary, std::initializer_list<const Tokens*> lists) {
  Tensor bias(DataType::float32, {vocabulary});
  for (const Tokens* tokens : lists) {
    for (const std::int64_t token : *tokens) {
      if (token < vocabulary) bias.values<float>()[token] = -HUGE_VALF;
    }
  }
  return bias;
}

Tensor uniform_draws(std::optional<std::uint64_t> seed, std::int64_t batch, std::int64_t count) {
  if (!seed) seed = std::random_device()();
  Tensor draws = uninitialised_tensor(DataType::float32, {batch, count});
  for (std::int64_t row = 0; row < batch; ++row) {
    std::mt19937_64 random(*seed + row);
    for (float& draw : draws.values<float>().subspan(row * count, count))
      draw = static_cast<float>(random() >> 40) * 0x1p-24F;
  }
  return draws;
}

}  // namespace

SamplingEngines::SamplingEngines(ModelFacts facts, const EngineOptions& options,
                                 const std::string& device)
    : facts_(std::move(facts)),
      options_{.device = device,
               .threads = options.threads,
               .optimization_level = options.optimization_level,
               .name = "sampler",
               .cache = options.cache} {
  if (facts_.vocabulary > kLargestVocabulary)
    fail<UnsupportedError>("a vocabulary may have {} tokens at most", kLargestVocabulary);
}

Engine SamplingEngines::engine_for(Method method) {
  const std::scoped_lock lock(mutex_);
  if (!engines_.contains(method)) {
    EngineOptions options = options_;
    if (method == Method::among_likeliest)
      options.input_shapes["candidates"] = {facts_.vocabulary, 0};
    const auto define = [&](GraphBuilder& g) { write_sampler(g, facts_, method); };
    engines_.emplace(method, open_engine(define, options));
  }
  return engines_.at(method);
}

void* Sampler::upload(const Tensor& value) {
  void* address = memory_.emplace_back(backend_.allocate(value.bytes())).get();
  queue_.copy(address, value.data(), value.bytes());
  queue_.synchronize();
  return address;
}

void Sampler::give(const std::string& input, const Tensor& value) {
  shapes_[input] = value.shape();
  buffers_[input] = value.size() == 0 ? nullptr : upload(value);
}

void Sampler::prepare(const GenerateOptions& options, const Feed& feed, std::int64_t batch,
                      std::int64_t limit) {
  const ModelFacts& facts = engines_.facts();
  const std::int64_t vocabulary = facts.vocabulary;
  const std::int64_t k = options.top_k == 0 ? vocabulary : std::min(options.top_k, vocabulary);
  method_ = options.temperature == 0 || k == 1      ? Method::greedy
            : k == vocabulary && options.top_p == 1 ? Method::by_temperature
                                                    : Method::among_likeliest;
  if (!contexts_.contains(method_))
    contexts_.emplace(method_, engines_.engine_for(method_).create_context());
  queue_.synchronize();
  memory_.clear();
  shapes_ = {{"logits", {batch, vocabulary}}, {"ends", {batch}}};
  buffers_ = {{"logits", feed.logits},
              {"ends", feed.ends},
              {"ids", feed.ids},
              {"starts", feed.starts},
              {"tokens", upload(Tensor(DataType::int64, {batch}))}};
  give("last_position", integer_tensor(DataType::int64, {}, {limit - 1}));
  if (suppresses(facts)) {
    biases_ = {upload(bias_against(vocabulary, {&facts.suppressed, &facts.suppressed_first})),
               upload(bias_against(vocabulary, {&facts.suppressed}))};
  }
  if (method_ != Method::greedy) {
    const double temperature =
        std::clamp(options.temperature, kLowestTemperature, 1 / kLowestTemperature);
    give("temperature", float_tensor(DataType::float32, {}, {temperature}));
    give("draws", uniform_draws(options.seed, batch, limit + 1));
  }
  if (method_ == Method::among_likeliest) {
    give("top_p", float_tensor(DataType::float32, {}, {options.top_p}));
    give("candidates", Tensor(DataType::uint8, {k, 0}));
  }
  contexts_.at(method_).set_input_shapes(shapes_);
}

void Sampler::enqueue(bool follows_prompt) {
  if (biases_[0] != nullptr) buffers_["bias"] = biases_[follows_prompt ? 0 : 1];
  contexts_.at(method_).enqueue(buffers_, queue_.stream());
}

}  // namespace tinforge::generation
