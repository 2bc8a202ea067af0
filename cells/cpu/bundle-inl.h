// Several vectors that go through a formula side by side. A processor looks only so far ahead, and
// one long chain after another leaves it waiting.
#if defined(TENTER_CPU_BUNDLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_BUNDLE_INL_H
#undef TENTER_CPU_BUNDLE_INL_H
#else
#define TENTER_CPU_BUNDLE_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

template <class V>
struct Bundle {
  static constexpr int kVectors = sizeof(V) < 64 ? 4 : 2;

  HWY_INLINE Bundle() = default;
  HWY_INLINE Bundle(V all) {
    HWY_UNROLL(4)
    for (V& vector : vectors) vector = all;
  }

  template <auto kFunction, class... Bundles>
  static HWY_INLINE Bundle each(const Bundles&... arguments) {
    Bundle result;
    HWY_UNROLL(4)
    for (int i = 0; i < kVectors; ++i) result.vectors[i] = kFunction(arguments.vectors[i]...);
    return result;
  }

  HWY_INLINE Bundle operator+(const Bundle& other) const { return each<add>(*this, other); }
  HWY_INLINE Bundle operator-(const Bundle& other) const { return each<subtract>(*this, other); }
  HWY_INLINE Bundle operator*(const Bundle& other) const { return each<multiply>(*this, other); }
  HWY_INLINE Bundle operator/(const Bundle& other) const { return each<divide>(*this, other); }

  V vectors[kVectors];  // NOLINT(*-avoid-c-arrays): std::array drops a vector's attributes.

 private:
  static HWY_INLINE V add(V a, V b) { return a + b; }
  static HWY_INLINE V subtract(V a, V b) { return a - b; }
  static HWY_INLINE V multiply(V a, V b) { return a * b; }
  static HWY_INLINE V divide(V a, V b) { return a / b; }
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
