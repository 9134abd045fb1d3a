#pragma once

#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include <atomic>
#include <functional>
#include <vector>

#include "backends/cpu/team.hpp"
#include "base/thread_pool.hpp"

namespace tinforge::cpu {

/// A primitive divides its work for the threads that it is made for: those of the calling thread's
/// latest call of this.
inline void make_primitives_for(Team team) {
  dnnl_threadpool_interop_set_max_concurrency(team.size());
}

/// Lends a team to oneDNN, for one caller at a time.
class OnednnThreads final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit OnednnThreads(Team team) : team_(team) {}

  dnnl::stream stream(const dnnl::engine& engine) {
    return dnnl::threadpool_interop::make_stream(engine, this);
  }

  int get_num_threads() const override { return team_.size(); }
  bool get_in_parallel() const override { return is_in_parallel_; }
  std::uint64_t get_flags() const override { return 0; }
  void wait() override {}

  // Each seat starts with the piece of its own number, whose data its cache holds from last time,
  // and goes on to those that nobody has started.
  void parallel_for(int pieces, const std::function<void(int, int)>& work) override {
    if (std::ssize(claims_) < pieces) claims_ = std::vector<Claim>(pieces);
    const std::uint64_t round = ++rounds_;
    is_in_parallel_ = true;
    run_in_pool(std::min(pieces, team_.size()), [&](int seat) {
      for (int i = 0; i < pieces; ++i) {
        const int piece = (seat + i) % pieces;
        std::atomic<std::uint64_t>& last = claims_[piece].round;
        if (last != round && last.exchange(round) != round) work(piece, pieces);
      }
    });
    is_in_parallel_ = false;
  }

 private:
  struct alignas(64) Claim {
    std::atomic<std::uint64_t> round = 0;
  };

  Team team_;
  bool is_in_parallel_ = false;
  std::uint64_t rounds_ = 0;
  std::vector<Claim> claims_;
};

}  // namespace tinforge::cpu
