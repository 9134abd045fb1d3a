#pragma once

#include <xmmintrin.h>

namespace tinforge {

/// While it lives, this thread rounds to nearest and keeps subnormal numbers, whatever another
/// library has set.
class StandardFloatMode {
 public:
  StandardFloatMode() {
    if (differs()) _mm_setcsr(kStandard);
  }
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;
  ~StandardFloatMode() {
    if (differs()) _mm_setcsr(previous_);
  }

 private:
  static constexpr unsigned kStandard = _MM_MASK_MASK;

  bool differs() const { return (previous_ & ~_MM_EXCEPT_MASK) != kStandard; }

  unsigned previous_ = _mm_getcsr();
};

}  // namespace tinforge
