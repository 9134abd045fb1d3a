#include "runtime/stream_order.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>

#include "base/error.hpp"

namespace tinforge {

// Any thread may release an output, also after its context is gone.
struct StreamOrder::Pool {
  struct Block {
    std::shared_ptr<void> memory;
    std::size_t capacity;
  };

  // A block serves sizes down to half of its own.
  std::optional<Block> take(std::size_t bytes) {
    const std::scoped_lock lock(mutex);
    const auto found = std::ranges::find_if(idle, [&](const Block& block) {
      return block.capacity >= bytes && block.capacity / 2 <= bytes;
    });
    if (found == idle.end()) return std::nullopt;
    Block block = std::move(*found);
    idle.erase(found);
    idle_bytes -= block.capacity;
    return block;
  }

  void put(Block block, std::size_t most_idle_bytes) {
    std::list<Block> dropped;
    const std::scoped_lock lock(mutex);
    idle_bytes += block.capacity;
    idle.push_front(std::move(block));
    while (idle_bytes > most_idle_bytes) {
      idle_bytes -= idle.back().capacity;
      dropped.splice(dropped.end(), idle, std::prev(idle.end()));
    }
  }

  std::mutex mutex;
  std::list<Block> idle;  ///< The most recently released first.
  std::size_t idle_bytes = 0;
  std::size_t run_bytes = 0;
  std::atomic<std::size_t> largest_run_bytes = 0;
};

namespace {

// Released memory is kept up to this much, or for this many runs if that is more.
constexpr std::size_t kIdleBytes = 64 << 20;
constexpr std::size_t kIdleRuns = 3;
constexpr std::size_t kSmallestBlock = 512;

}  // namespace

StreamOrder::StreamOrder(Backend& backend) : backend_(backend), pool_(std::make_shared<Pool>()) {}

StreamOrder::~StreamOrder() {
  try {
    wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device has no work left.
  }
}

void StreamOrder::begin(Queue& queue) {
  if (!last_run_) last_run_ = backend_.create_event();
  last_run_->hold_back(queue);
  if (!queue.is_capturing()) release_finished();
  pool_->run_bytes = 0;
}

void StreamOrder::end(Queue& queue, std::shared_ptr<const void> owner) {
  last_run_->record(queue);
  if (!owner || backend_.info().uses_host_memory || queue.is_capturing()) return;
  if (spare_events_.empty()) spare_events_.push_back(backend_.create_event());
  held_.push_back({std::move(spare_events_.back()), std::move(owner)});
  spare_events_.pop_back();
  held_.back().finished->record(queue);
}

void StreamOrder::release_finished() {
  for (; !held_.empty() && held_.front().finished->has_happened(); held_.pop_front())
    spare_events_.push_back(std::move(held_.front().finished));
}

void StreamOrder::order_before(Queue& reader) {
  if (!last_run_) return;
  last_run_->hold_back(reader);
  if (reader.stream() != nullptr) {
    const std::uint64_t id = reader.stream_id();
    has_several_readers_ |= std::exchange(reading_stream_, id).value_or(id) != id;
  } else if (!default_stream_) {
    default_stream_ = backend_.create_queue();
    default_stream_->use_stream(nullptr);
    default_stream_point_ = backend_.create_event();
  }
}

void StreamOrder::wait() {
  if (!last_run_) return;
  last_run_->synchronize();
  release_finished();
}

// Of the streams that read, only the run's own and the default one, which is never destroyed, can
// be waited for.
bool StreamOrder::follows_readers(Queue& queue) {
  if (has_several_readers_ || (reading_stream_ && *reading_stream_ != queue.stream_id()))
    return false;
  if (default_stream_ && queue.stream() != nullptr) {
    default_stream_point_->record(*default_stream_);
    default_stream_point_->hold_back(queue);
  }
  return true;
}

std::shared_ptr<void> StreamOrder::allocate_output(Queue& queue, std::size_t bytes) {
  if (backend_.info().uses_host_memory || queue.is_capturing()) return backend_.allocate(bytes);
  bytes = std::max(bytes, kSmallestBlock);
  std::optional<Pool::Block> block = pool_->take(bytes);
  // Otherwise it is freed, which waits for all streams.
  if (block && !follows_readers(queue)) block.reset();
  if (!block) block = {backend_.allocate(bytes), bytes};
  pool_->run_bytes += block->capacity;
  pool_->largest_run_bytes = std::max<std::size_t>(pool_->largest_run_bytes, pool_->run_bytes);
  void* address = block->memory.get();
  return {address, [home = std::weak_ptr(pool_), kept = std::move(*block)](void*) mutable {
            if (const auto pool = home.lock())
              pool->put(std::move(kept), std::max(kIdleBytes, kIdleRuns * pool->largest_run_bytes));
          }};
}

}  // namespace tinforge
