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
  explicit InFloatMode(unsigned mode) { set_float_mode(mode); }
  InFloatMode(const InFloatMode&) = delete;
  InFloatMode& operator=(const InFloatMode&) = delete;
  ~InFloatMode() { set_float_mode(before_); }

 private:
  unsigned before_ = float_mode();
};

// This thread's mode, and if asked, one that takes denormal numbers for zero. See
// passes/tiny_numbers.h.
inline unsigned float_mode_for(bool flush) { return float_mode() | (flush ? kFlushBits : 0); }

}  // namespace tenter::cpu
