// A machine with GPUs, made of stand-ins for libcuda, libnvrtc and libtorch_cuda. A program that is
// linked to them has tensors that claim to be on CUDA, and runs tenter's real driver code.
//
// The driver holds each call to the rules in CUDA's documentation. Kernels go through the real
// NVRTC and then run on the emulator, at once. ATen's operators run on the CPU.
#pragma once

#include <cuda.h>

#include <array>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "cells/cuda/device.h"

namespace tenter::stand_in {

struct Card {
  const char* name;
  cuda::Properties properties;
  int usable_multiprocessors = properties.multiprocessors;
};

// The shared memory is from the table of compute capabilities in CUDA's programming guide.
inline constexpr Card kT4{"T4", {75, 40, 64 << 10, true}};
inline constexpr Card kA100{"A100", {80, 108, 163 << 10, true}};
inline constexpr Card kRtx3090{"RTX3090", {86, 82, 99 << 10, true}};
inline constexpr Card kRtx4090{"RTX4090", {89, 128, 99 << 10, true}};
inline constexpr Card kH100{"H100", {90, 132, 227 << 10, true}};
inline constexpr Card kRtx5090{"RTX5090", {120, 170, 99 << 10, true}};
inline constexpr std::array kCards{kT4, kA100, kRtx3090, kRtx4090, kH100, kRtx5090};

// Devices 0 and 1 are the card that TENTER_STAND_IN_CARD names, or else an H100.
inline constexpr int kMaxDevices = 100;

// Returns the index of a device that this process has not met. With the serial number of an earlier
// one, it is the same card as a new process would find it.
int plug_in(const Card& card, int serial_number);

struct Launch {
  std::string kernel;
  cuda::LaunchShape shape;
  int device;
  CUstream stream;
  std::thread::id thread;
};

// What a test may change.
struct Settings {
  int driver_version = 13000;
  int nvrtc_version = 0;  // As 1204. 0 for the real one's.
  int newest_architecture = 1000;
  bool nvrtc_fails = false;
  bool out_of_memory = false;
  bool cublas_is_wrong = false;
  bool cublas_has_no_handle = false;
  // Is asked before each call of the driver. Anything but success is that call's result.
  std::function<CUresult(std::string_view function)> inject;
  // Changes a source before it runs, to plant a fault.
  std::function<std::string(std::string)> tamper;
};

// What a test may look at, when no other thread is at work.
struct Log {
  std::vector<std::string> broken_rules;
  std::vector<Launch> launches;
  std::vector<std::vector<std::string>> compilations;  // Their options.
  int host_waits = 0;
  int tf32_products = 0;
  int float32_products = 0;
};

Settings& settings();
Log& log();
// Guards the log and the driver's state.
std::recursive_mutex& mutex();

// In CUDA's global mode, as LibTorch captures by default. Ending returns whether it is still valid.
void begin_capture(CUstream stream);
bool end_capture();

// For the other two libraries. The first is for work that the host waits for, and the second for
// any other.
CUresult wait_for(int device, CUstream stream);
CUresult sticky_error(int device);
// Null for stream 0, which is the default one.
CUstream stream_handle(int device, int64_t id);
CUstream current_stream(int device);

// What the stand-in for NVRTC gives in place of an image. The source and the real image follow.
struct ImageHeader {
  int nvrtc_version;
  int architecture;
  bool is_ptx;
  size_t source_bytes, image_bytes;
};

}  // namespace tenter::stand_in
