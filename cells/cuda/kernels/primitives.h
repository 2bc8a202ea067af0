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
TENTER_DEVICE void prefetch(const void* global) { asm volatile("prefetch.L2 [%0];" ::"l"(global)); }

TENTER_DEVICE void sync_block() { __syncthreads(); }

// Publishes what the block wrote before its last sync_block().
TENTER_DEVICE void arrive(unsigned* counter) {
  asm volatile("fence.acq_rel.gpu; red.relaxed.gpu.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}
TENTER_DEVICE unsigned arrivals(const unsigned* counter) {
  unsigned count;
  asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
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
#else
TENTER_DEVICE int cluster_size() { return 1; }
TENTER_DEVICE int cluster_rank() { return 0; }
TENTER_DEVICE void sync_cluster() { __syncthreads(); }
template <class T>
TENTER_DEVICE T* in_block(T* shared, int) {
  return shared;
}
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
