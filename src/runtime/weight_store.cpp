// Deduplication by content. A weight is only sampled, so that an engine with one plan pays nothing;
// one that looks like another is then compared in full.
#include "runtime/weight_store.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/hash.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kDownloadBytes = 4 << 20;
// More packings of a smaller weight cost too little to restrict the tactics.
constexpr std::size_t kFewestBytesOfNotedPacking = 16 << 10;

std::pair<std::size_t, std::uint64_t> sampled(const Tensor& weight) {
  return {weight.bytes(), hash_of_samples(bytes_of(weight))};
}

}  // namespace

std::shared_ptr<const void> WeightStore::upload(const Tensor& weight) {
  const Key key = sampled(weight);
  const std::scoped_lock one_of_its_kind(upload_mutexes_[key.second % upload_mutexes_.size()]);
  std::unique_lock lock(mutex_);
  const std::vector<Memory>& all = weights_[key];
  const std::vector alike(all.begin(), all.begin() + std::min(std::ssize(all), kMostAlikeCompared));
  lock.unlock();
  for (const Memory& known : alike) {
    std::shared_ptr<const void> memory = known.lock();
    if (memory && holds(memory.get(), weight)) return memory;
  }
  std::shared_ptr<const void> memory = backend_->upload(weight);
  lock.lock();
  weights_[key].emplace_back(memory);
  return memory;
}

bool WeightStore::holds(const void* memory, const Tensor& weight) {
  if (!backend_->info().is_present) return true;
  const std::string_view wanted = bytes_of(weight);
  const auto* stored = static_cast<const char*>(memory);
  if (backend_->info().uses_host_memory) return wanted == std::string_view(stored, wanted.size());
  const std::scoped_lock lock(queue_mutex_);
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

void WeightStore::note_packing(const Tensor& constant, const std::string& packing,
                               const std::shared_ptr<const void>& memory) {
  if (constant.bytes() < kFewestBytesOfNotedPacking) return;
  const Key key = sampled(constant);
  const std::scoped_lock lock(mutex_);
  packings_[key][packing] = memory;
}

std::set<std::string> WeightStore::packings_of(const Tensor& constant) const {
  const std::scoped_lock lock(mutex_);
  std::set<std::string> live;
  const auto found = packings_.empty() ? packings_.end() : packings_.find(sampled(constant));
  if (found == packings_.end()) return live;
  for (const auto& [packing, memory] : found->second) {
    if (!memory.expired()) live.insert(packing);
  }
  return live;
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
  const auto is_empty = [](const auto& entry) { return entry.second.empty(); };
  for (auto& [key, alike] : weights_)
    std::erase_if(alike, [](const Memory& memory) { return memory.expired(); });
  for (auto& [key, packings] : packings_)
    std::erase_if(packings, [](const auto& entry) { return entry.second.expired(); });
  std::erase_if(weights_, is_empty);
  std::erase_if(packings_, is_empty);
}

}  // namespace tinforge
