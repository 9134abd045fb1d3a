#pragma once

namespace tinforge {

/// While one lives, a fork in another thread waits. A child would otherwise inherit the locks that
/// a compile holds, here and in libraries, without the thread that is to release them.
class ForkBarrier {
 public:
  ForkBarrier();
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;
  ~ForkBarrier();

  /// Lifts this thread's barriers for a call into the application, which may be about to fork.
  class Lifted {
   public:
    Lifted();
    Lifted(const Lifted&) = delete;
    Lifted& operator=(const Lifted&) = delete;
    ~Lifted();

   private:
    int depth_;
  };
};

}  // namespace tinforge
