// The formats that numbers are stored in, and the registers of a tensor-core operation.
#pragma once

namespace tenter::cuda {

struct Half {
  unsigned short bits;
};
struct BFloat {
  unsigned short bits;
};
// A float rounded to 10 bits of mantissa. Tensor cores would truncate it.
struct Tf32 {
  unsigned bits;
};

// NOLINTBEGIN(*-avoid-c-arrays): kernels have no standard library.
template <class T, int kCount>
struct Array {
  T items[kCount];
};

// One 16-byte load.
template <class T>
struct alignas(16) Packet {
  static constexpr int kCount = 16 / sizeof(T);
  T items[kCount];
};
// NOLINTEND(*-avoid-c-arrays)

}  // namespace tenter::cuda
