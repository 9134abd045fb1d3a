// Deduplication by content. A weight is only sampled, so that an engine with one plan pays nothing;
// one that looks like another is then compared in full.
#include "runtime/weight_store.hpp"

#include <algorithm>
#include <ranges>

#include "base/bytes.hpp"
#include "base/hash.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kSamples = 64;
constexpr std::size_t kSampleBytes = 64;
// Sparse weights may all look alike, and comparing each pair would take quadratic time.
constexpr int kMostCompared = 8;
constexpr std::size_t kDownloadBytes = 4 << 20;

std::uint64_t hash_of_samples(std::string_view bytes) {
  // An odd step does not keep meeting the padding at the end of rows.
  const std::size_t step = std::max(kSampleBytes, bytes.size() / kSamples | 1);
  std::uint64_t hash = 0;
  for (std::size_t at = 0; at < bytes.size(); at += step)
    hash = hash_combine(hash, hash64(bytes.substr(at, kSampleBytes)));
  return hash;
}

}  // namespace

std::shared_ptr<const void> WeightStore::upload(const Tensor& weight) {
  const std::scoped_lock lock(mutex_);
  auto& alike = weights_[{weight.bytes(), hash_of_samples(bytes_of(weight))}];
  for (const auto& known : alike | std::views::take(kMostCompared)) {
    std::shared_ptr<const void> memory = known.lock();
    if (memory && holds(memory.get(), weight)) return memory;
  }
  std::shared_ptr<const void> memory = backend_->upload(weight);
  alike.emplace_back(memory);
  return memory;
}

bool WeightStore::holds(const void* memory, const Tensor& weight) {
  const std::string_view wanted = bytes_of(weight);
  const auto* stored = static_cast<const char*>(memory);
  if (backend_->info().uses_host_memory) return wanted == std::string_view(stored, wanted.size());
  if (!queue_) queue_ = backend_->create_queue();
  std::string piece;
  for (std::size_t at = 0; at < wanted.size(); at += piece.size()) {
    piece.resize(std::min(kDownloadBytes, wanted.size() - at));
    queue_->copy(piece.data(), stored + at, piece.size());
    queue_->synchronize();
    if (piece != wanted.substr(at, piece.size())) return false;
  }
  return true;
}

std::size_t WeightStore::bytes() const {
  const std::scoped_lock lock(mutex_);
  std::size_t total = 0;
  for (const auto& [key, alike] : weights_)
    total += key.first * std::ranges::count_if(alike, [](const auto& w) { return !w.expired(); });
  return total;
}

void WeightStore::forget_unused() {
  const std::scoped_lock lock(mutex_);
  for (auto& [key, alike] : weights_)
    std::erase_if(alike, [](const auto& w) { return w.expired(); });
  std::erase_if(weights_, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace tinforge
