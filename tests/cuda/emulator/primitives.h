// Host twins of cells/cuda/kernels/primitives.h.
#pragma once

#include "cells/cuda/kernels/numbers.h"
#include "tests/cuda/emulator/machine.h"

#define TENTER_DEVICE inline
#define TENTER_UNROLL
#define TENTER_NO_UNROLL
#define TENTER_UNROLL_2
#define TENTER_UNROLL_4
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TENTER_KERNEL(name, threads)                                \
  static void body_of_##name(const Params& p);                      \
  extern "C" const int name##_threads = threads;                    \
  extern "C" const int name##_bytes = sizeof(Params);               \
  extern "C" void name##_entry(Machine* host, const void* params) { \
    machine = host;                                                 \
    body_of_##name(*static_cast<const Params*>(params));            \
  }                                                                 \
  static void body_of_##name(const Params& p)
// NOLINTEND(bugprone-macro-parentheses)

namespace tenter::cuda {

inline thread_local Machine* machine = nullptr;

// <cmath> would double the time to compile a kernel.
#define TENTER_MATH(name)                                       \
  inline float name(float a) { return __builtin_##name##f(a); } \
  inline double name(double a) { return __builtin_##name(a); }
TENTER_MATH(acos)
TENTER_MATH(acosh)
TENTER_MATH(asin)
TENTER_MATH(asinh)
TENTER_MATH(atan)
TENTER_MATH(atanh)
TENTER_MATH(cos)
TENTER_MATH(cosh)
TENTER_MATH(erf)
TENTER_MATH(erfc)
TENTER_MATH(exp)
TENTER_MATH(expm1)
TENTER_MATH(fabs)
TENTER_MATH(floor)
TENTER_MATH(log)
TENTER_MATH(log10)
TENTER_MATH(log1p)
TENTER_MATH(log2)
TENTER_MATH(rint)
TENTER_MATH(sin)
TENTER_MATH(sinh)
TENTER_MATH(sqrt)
TENTER_MATH(tan)
TENTER_MATH(tanh)
TENTER_MATH(trunc)
#undef TENTER_MATH
#define TENTER_MATH(name)                                                   \
  inline float name(float a, float b) { return __builtin_##name##f(a, b); } \
  inline double name(double a, double b) { return __builtin_##name(a, b); }
TENTER_MATH(atan2)
TENTER_MATH(copysign)
TENTER_MATH(fmod)
TENTER_MATH(hypot)
TENTER_MATH(pow)
#undef TENTER_MATH
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float reciprocal(float a) { return 1 / a; }
inline double reciprocal(double a) { return 1 / a; }
inline void memcpy(void* to, const void* from, unsigned long bytes) {
  __builtin_memcpy(to, from, bytes);
}

inline int thread_index() { return machine->place().thread; }
inline int block_index() { return machine->place().block; }
inline int block_count() { return machine->place().blocks; }
inline int layer_index() { return machine->place().layer; }
inline int layer_count() { return machine->place().layers; }
inline int cluster_size() { return machine->place().cluster_size; }
inline int cluster_rank() { return block_index() % cluster_size(); }
inline char* shared_memory() { return machine->place().shared; }

template <class T>
T load(const T* address) {
  machine->check(address, sizeof(T));
  return *address;
}
template <class T>
void store(T* address, T value) {
  machine->check(address, sizeof(T));
  *address = value;
}
inline void prefetch(const void* global) { machine->check(global, 1); }

template <class T>
T pinned(T value) {
  return value;
}
inline int as_if_changed(int value) { return value; }

inline void sync_warp() { machine->exchange("", 0); }
inline void sync_block() { machine->sync_block(); }
inline void sync_cluster() { machine->sync_cluster(); }
inline void store_relaxed(unsigned long long* global, unsigned long long word) {
  store(global, word);
}
inline unsigned long long load_relaxed(const unsigned long long* global) {
  machine->pause();
  return load(global);
}
inline void arrive(unsigned* counter) { store(counter, load(counter) + 1); }
inline unsigned arrivals(const unsigned* counter) {
  machine->pause();
  return load(counter);
}
template <class T>
T* in_block(T* shared, int rank) {
  return reinterpret_cast<T*>(machine->in_block(reinterpret_cast<char*>(shared), rank));
}

// The block's rank is in the highest byte.
inline unsigned address_in_block(const char* shared, int rank) {
  return (static_cast<unsigned>(rank) << 24U) + static_cast<unsigned>(shared - shared_memory());
}
inline void start_barrier(char* barrier) { machine->start_barrier(barrier); }
inline void expect_bytes(char* barrier, int bytes) { machine->expect_bytes(barrier, bytes); }
inline void send_packet(unsigned to, Packet<unsigned> packet, unsigned barrier) {
  const auto resolve = [](unsigned address) {
    return in_block(shared_memory() + (address & 0xffffffU), static_cast<int>(address >> 24U));
  };
  machine->send_packet(resolve(to), &packet, resolve(barrier));
}
inline void wait_for_bytes(char* barrier, int parity) { machine->wait_for_bytes(barrier, parity); }

template <class T>
T of_lane(const char* exchanged, long lane) {
  T value;
  __builtin_memcpy(&value, exchanged + (lane * kExchangeBytes), sizeof(T));
  return value;
}
template <class T>
T shuffle_xor(T value, int lanes) {
  return of_lane<T>(machine->exchange(&value, sizeof(T)), (thread_index() % 32) ^ lanes);
}

inline unsigned bits_of(float value) { return __builtin_bit_cast(unsigned, value); }
inline float float_with(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float widen(Half half) { return __builtin_bit_cast(_Float16, half); }
inline Half to_half(float value) { return __builtin_bit_cast(Half, static_cast<_Float16>(value)); }

// Number `index` of those in a register.
inline float unpack(unsigned word, int index, Half) {
  return widen(Half{static_cast<unsigned short>(word >> (16 * index))});
}
inline float unpack(unsigned word, int index, BFloat) {
  return float_with(word >> (16 * index) << 16U);
}
inline float unpack(unsigned word, int /*index*/, Tf32) { return float_with(word >> 13U << 13U); }

// The layouts of "Matrix Fragments for mma.m16n8k16 with floating point type" and, for tf32, of
// "mma.m16n8k8", in the PTX manual. With n numbers to a register, lane 4g + q holds:
//   a0: row g, from depth nq       a2: row g, from depth 4n + nq
//   a1: row g + 8, from depth nq   a3: row g + 8, from depth 4n + nq
//   b0: column g, from depth nq    b1: column g, from depth 4n + nq
//   c0, c1: row g, columns 2q and 2q + 1; c2, c3: the same of row g + 8
template <class Format>
void mma(Array<float, 4>& c, Array<unsigned, 4> a, Array<unsigned, 2> b, Format format) {
  struct Registers {
    Array<unsigned, 4> a;
    Array<unsigned, 2> b;
  };
  const Registers own{a, b};
  const char* warp = machine->exchange(&own, sizeof(own));
  constexpr int kPerRegister = 4 / sizeof(Format);
  const int lane = thread_index() % 32;
  for (int i = 0; i < 4; ++i) {
    const int column = (lane % 4 * 2) + (i % 2);
    for (int depth = 0; depth < 8 * kPerRegister; ++depth) {
      const int half = depth / (4 * kPerRegister);
      const int q = depth / kPerRegister % 4;
      const unsigned left =
          of_lane<Registers>(warp, (lane / 4 * 4) + q).a.items[(2 * half) + (i / 2)];
      const unsigned right = of_lane<Registers>(warp, (column * 4) + q).b.items[half];
      c.items[i] +=
          unpack(left, depth % kPerRegister, format) * unpack(right, depth % kPerRegister, format);
    }
  }
}

}  // namespace tenter::cuda
