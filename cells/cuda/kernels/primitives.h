// All that kernels need of the hardware. Only NVRTC compiles this file: the emulator puts its twin,
// tests/cuda/emulator/primitives.h, in its place.
#pragma once

#include "cells/cuda/kernels/numbers.h"

#define TENTER_DEVICE __device__ __forceinline__
#define TENTER_UNROLL _Pragma("unroll")
#define TENTER_NO_UNROLL _Pragma("unroll 1")
#define TENTER_UNROLL_2 _Pragma("unroll 2")
#define TENTER_UNROLL_4 _Pragma("unroll 4")
// The prefix lets a profiler or a sanitizer pick tenter's kernels from LibTorch's.
#define TENTER_KERNEL(name, threads)                       \
  extern "C" __global__ void __launch_bounds__(threads, 1) \
      tenter_##name(const __grid_constant__ Params p)

namespace tenter::cuda {

TENTER_DEVICE int thread_index() { return threadIdx.x; }
TENTER_DEVICE int block_index() { return blockIdx.x; }
TENTER_DEVICE int block_count() { return gridDim.x; }
TENTER_DEVICE int layer_index() { return blockIdx.y; }
TENTER_DEVICE int layer_count() { return gridDim.y; }

TENTER_DEVICE char* shared_memory() {
  extern __shared__ __align__(128) char bytes[];
  return bytes;
}

template <class T>
TENTER_DEVICE T load(const T* address) {
  return *address;
}
template <class T>
TENTER_DEVICE void store(T* address, T value) {
  *address = value;
}
TENTER_DEVICE void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

// These give their argument, which the compiler then keeps instead of working it out again at each
// use.
TENTER_DEVICE int pinned(int value) {
  asm("" : "+r"(value));
  return value;
}
template <class T>
TENTER_DEVICE T* pinned(T* global) {
  size_t address = __cvta_generic_to_global(global);
  asm("" : "+l"(address));
  return static_cast<T*>(__cvta_global_to_generic(address));
}

// The same, and it does not work out beforehand what follows from it either.
TENTER_DEVICE int as_if_changed(int& value) {
  asm volatile("" : "+r"(value));
  return value;
}

TENTER_DEVICE void sync_warp() { __syncwarp(); }
TENTER_DEVICE void sync_block() { __syncthreads(); }

TENTER_DEVICE unsigned shared_address(const void* shared) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared));
}

// These two order nothing else, but a reader gets all of a word or none of it.
TENTER_DEVICE void store_relaxed(unsigned long long* global, unsigned long long word) {
  asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(__cvta_generic_to_global(global)),
               "l"(word));
}
TENTER_DEVICE unsigned long long load_relaxed(const unsigned long long* global) {
  unsigned long long word;
  asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];"
               : "=l"(word)
               : "l"(__cvta_generic_to_global(global)));
  return word;
}

// Publishes what the block wrote before its last sync_block().
TENTER_DEVICE void arrive(unsigned* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(__cvta_generic_to_global(counter))
               : "memory");
}
TENTER_DEVICE unsigned arrivals(const unsigned* counter) {
  unsigned count;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
               : "=r"(count)
               : "l"(__cvta_generic_to_global(counter))
               : "memory");
  return count;
}

#if __CUDA_ARCH__ >= 900
TENTER_DEVICE int cluster_size() {
  int size;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  return size;
}
TENTER_DEVICE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
TENTER_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}
// The same place in the shared memory of another block of the cluster.
template <class T>
TENTER_DEVICE T* in_block(T* shared, int rank) {
  T* there;
  asm("mapa.u64 %0, %1, %2;" : "=l"(there) : "l"(shared), "r"(rank));
  return there;
}
// The same as an address for send_packet().
TENTER_DEVICE unsigned address_in_block(const char* shared, int rank) {
  unsigned there;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(there)
      : "r"(shared_address(shared)), "r"(rank));
  return there;
}

// A barrier of 8 bytes in shared memory. A phase of it ends when one thread has said how many bytes
// to expect, and that many have been sent to it.
TENTER_DEVICE void start_barrier(char* barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
}
TENTER_DEVICE void expect_bytes(char* barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}
// Both addresses are in one block of a cluster that has several.
TENTER_DEVICE void send_packet(unsigned to, Packet<unsigned> packet, unsigned barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, "
      "[%5];" ::"r"(to),
      "r"(packet.items[0]), "r"(packet.items[1]), "r"(packet.items[2]), "r"(packet.items[3]),
      "r"(barrier)
      : "memory");
}
// For the end of the phase with this parity. The bytes are then visible to the calling thread.
TENTER_DEVICE void wait_for_bytes(char* barrier, int parity) {
  int has_ended;
  do {
    asm volatile(
        "{ .reg .pred ended;"
        "  mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 ended, [%1], %2;"
        "  selp.b32 %0, 1, 0, ended; }"
        : "=r"(has_ended)
        : "r"(shared_address(barrier)), "r"(parity)
        : "memory");
  } while (has_ended == 0);
}
#else
TENTER_DEVICE int cluster_size() { return 1; }
TENTER_DEVICE int cluster_rank() { return 0; }
TENTER_DEVICE void sync_cluster() { __syncthreads(); }
template <class T>
TENTER_DEVICE T* in_block(T* shared, int) {
  return shared;
}
// Only clusters call these.
__device__ unsigned address_in_block(const char* shared, int rank);
__device__ void start_barrier(char* barrier);
__device__ void expect_bytes(char* barrier, int bytes);
__device__ void send_packet(unsigned to, Packet<unsigned> packet, unsigned barrier);
__device__ void wait_for_bytes(char* barrier, int parity);
#endif

template <class T>
TENTER_DEVICE T shuffle_xor(T value, int lanes) {
  return __shfl_xor_sync(0xffffffff, value, lanes);
}

TENTER_DEVICE unsigned bits_of(float value) { return __float_as_uint(value); }
TENTER_DEVICE float float_with(unsigned bits) { return __uint_as_float(bits); }
TENTER_DEVICE float widen(Half half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half.bits));
  return value;
}
TENTER_DEVICE Half to_half(float value) {
  Half half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
  return half;
}
#if __CUDA_ARCH__ >= 800
#define TENTER_HAS_TO_BFLOAT
TENTER_DEVICE BFloat to_bfloat(float value) {
  BFloat rounded;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
  return rounded;
}
#endif
#if __CUDA_ARCH__ >= 900
#define TENTER_HAS_TO_TF32
TENTER_DEVICE Tf32 to_tf32(float value) {
  Tf32 rounded;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(rounded.bits) : "f"(value));
  return rounded;
}
#endif

// Of 1 or more, within one unit of the last place. A division would branch, and keep the gates from
// overlapping. The quarters keep the instruction clear of denormals.
TENTER_DEVICE float reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(0.25F * value));
  return 0.25F * result;
}
TENTER_DEVICE double reciprocal(double value) { return 1 / value; }

// c += a * b on tensor cores, for 16 x 8 results. The last argument only names the format.
#define TENTER_MMA(Format, instruction)                                                            \
  TENTER_DEVICE void mma(Array<float, 4>& c, Array<unsigned, 4> a, Array<unsigned, 2> b, Format) { \
    asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"    \
                 : "+f"(c.items[0]), "+f"(c.items[1]), "+f"(c.items[2]), "+f"(c.items[3])          \
                 : "r"(a.items[0]), "r"(a.items[1]), "r"(a.items[2]), "r"(a.items[3]),             \
                   "r"(b.items[0]), "r"(b.items[1]));                                              \
  }
#if __CUDA_ARCH__ >= 800
TENTER_MMA(Half, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
TENTER_MMA(BFloat, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32")
TENTER_MMA(Tf32, "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32")
#else
// Turing has only half the depth.
TENTER_DEVICE void mma(Array<float, 4>& c, Array<unsigned, 4> a, Array<unsigned, 2> b, Half) {
  TENTER_UNROLL
  for (int i = 0; i < 2; ++i) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+f"(c.items[0]), "+f"(c.items[1]), "+f"(c.items[2]), "+f"(c.items[3])
        : "r"(a.items[2 * i]), "r"(a.items[2 * i + 1]), "r"(b.items[i]));
  }
}
#endif

}  // namespace tenter::cuda
