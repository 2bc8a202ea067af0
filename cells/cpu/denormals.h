#pragma once

#ifdef __SSE2__
#include <pmmintrin.h>
#endif

namespace tenter::cpu {

#ifdef __SSE2__
inline constexpr bool kFlushesDenormals = true;
#else
inline constexpr bool kFlushesDenormals = false;
#endif

// While one lives, this thread takes denormal numbers for zero. A state that decays in silence ends
// up among them, and x86 processors then take many times as long.
class FlushDenormals {
#ifdef __SSE2__
 public:
  FlushDenormals() { _mm_setcsr(before_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { _mm_setcsr(before_); }

 private:
  unsigned before_ = _mm_getcsr();
#endif
};

}  // namespace tenter::cpu
