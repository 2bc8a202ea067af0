#pragma once

#ifdef __SSE2__
#include <pmmintrin.h>
#endif

namespace tenter::cpu {

#ifdef __SSE2__
inline constexpr unsigned kFlushBits = _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON;
inline unsigned float_mode() { return _mm_getcsr(); }
inline void set_float_mode(unsigned mode) { _mm_setcsr(mode); }
#else
inline constexpr unsigned kFlushBits = 0;
inline unsigned float_mode() { return 0; }
inline void set_float_mode(unsigned /*mode*/) {}
#endif

// Gives this thread a floating-point mode while it lives.
class InFloatMode {
 public:
  explicit InFloatMode(unsigned mode) : InFloatMode(mode, float_mode()) {}
  InFloatMode(const InFloatMode&) = delete;
  InFloatMode& operator=(const InFloatMode&) = delete;
  ~InFloatMode() {
    if (mode_ != before_) set_float_mode(before_);
  }

  // This thread's mode, and if asked, one that takes denormal numbers for zero. See
  // passes/tiny_numbers.h.
  static InFloatMode flushing(bool flush) {
    const unsigned before = float_mode();
    return {before | (flush ? kFlushBits : 0), before};
  }

  unsigned before() const { return before_; }

 private:
  // Reading or setting the mode takes a tenth of a small stream's sample.
  InFloatMode(unsigned mode, unsigned before) : mode_(mode), before_(before) {
    if (mode != before) set_float_mode(mode);
  }

  unsigned mode_;
  unsigned before_;
};

}  // namespace tenter::cpu
