#include "base/tuning_cache.hpp"

namespace tinforge {

std::optional<std::string> LayeredTuningCache::find(const std::string& key) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  }
  std::optional<std::string> value = behind_ == nullptr ? std::nullopt : behind_->find(key);
  if (value) {
    const std::scoped_lock lock(mutex_);
    entries_[key] = *value;
  }
  return value;
}

void LayeredTuningCache::put(const std::string& key, const std::string& value) {
  if (behind_ != nullptr) behind_->put(key, value);
  const std::scoped_lock lock(mutex_);
  entries_[key] = value;
}

TuningEntries LayeredTuningCache::entries() const {
  const std::scoped_lock lock(mutex_);
  return entries_;
}

}  // namespace tinforge
