// What LibTorch asks of a kind of device: memory, a current device, streams and generators.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <chrono>

#include "tests/cuda/emulator/memory.h"
#include "tests/cuda/stand_in/stand_in.h"

namespace tenter::stand_in {
namespace {

thread_local c10::DeviceIndex current_index = 0;
thread_local std::array<c10::StreamId, kMaxDevices> current_streams{};

c10::Device resolved(c10::Device device) {
  return {c10::kCUDA, device.has_index() ? device.index() : current_index};
}

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    TORCH_CHECK_WITH(OutOfMemoryError, !settings().out_of_memory, "CUDA out of memory");
    return testing::TrackedTensors::allocate(bytes, {c10::kCUDA, current_index});
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

// Work is done when it is launched, so an event only has to keep the time.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  using Time = std::chrono::steady_clock::time_point;

  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return kMaxDevices; }
  c10::Device getDevice() const override { return {c10::kCUDA, current_index}; }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_index = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {c10::kCUDA, std::exchange(current_index, resolved(device).index())};
  }

  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, resolved(device),
                       current_streams[resolved(device).index()]);
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, resolved(device));
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    static std::atomic<c10::StreamId> last = 0;
    return c10::Stream(c10::Stream::UNSAFE, resolved(device), ++last);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream before = getStream(stream.device());
    current_streams[stream.device_index()] = stream.id();
    return before;
  }

  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = new Time;
    *static_cast<Time*>(*event) = Time::clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Time*>(event);
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  void synchronizeEvent(void* /*event*/) const override {}
  double elapsedTime(void* start, void* stop, c10::DeviceIndex /*device*/) const override {
    return std::chrono::duration<double, std::milli>(*static_cast<Time*>(stop) -
                                                     *static_cast<Time*>(start))
        .count();
  }
};

}  // namespace

CUstream current_stream(int device) { return stream_handle(device, current_streams[device]); }

}  // namespace tenter::stand_in

// LibTorch's macros have to stand in its namespaces.
namespace at {
namespace {

struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs /*unused*/) {}

  // Late enough to win over libc10_cuda, where LibTorch's CUDA edition has brought that in.
  void init() const override {
    static tenter::stand_in::Allocator allocator;
    static const tenter::stand_in::Guard guard;
    c10::SetAllocator(kCUDA, &allocator, /*priority=*/1);
    c10::impl::device_guard_impl_registry[static_cast<size_t>(kCUDA)].store(&guard);
  }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex /*device*/) const override { return true; }
  DeviceIndex deviceCount() const override { return tenter::stand_in::kMaxDevices; }
  int getNumGPUs() const override { return tenter::stand_in::kMaxDevices; }
  void deviceSynchronize(DeviceIndex /*device*/) const override {}
  // The operators draw on the CPU.
  const Generator& getDefaultGenerator(DeviceIndex /*device*/) const override {
    return detail::getDefaultCPUGenerator();
  }
};

}  // namespace

// NOLINTBEGIN(bugprone-throwing-static-initialization)
REGISTER_CUDA_HOOKS(CUDAHooks)
[[maybe_unused]] const bool kInitialised = (detail::getCUDAHooks().init(), true);
// NOLINTEND(bugprone-throwing-static-initialization)

}  // namespace at

extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t device, void** stream) {
  *stream = tenter::stand_in::current_stream(device);
  return 0;
}
