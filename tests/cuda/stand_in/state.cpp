#include "tests/cuda/stand_in/state.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <optional>
#include <stdexcept>
#include <utility>

namespace tenter::stand_in {
namespace {

constexpr int kStreamsPerDevice = 1 << 16;

struct Capture {
  CUstream stream;
  bool valid = true;
};
std::optional<Capture> capture;

Card first_card() {
  const char* name = std::getenv("TENTER_STAND_IN_CARD");  // NOLINT(concurrency-mt-unsafe)
  if (name == nullptr) return kH100;
  return kCards.at(std::ranges::find(kCards, std::string_view(name), &Card::name) - kCards.begin());
}

std::deque<CUctx_st>& contexts() {
  static auto* const all = new std::deque<CUctx_st>{{first_card(), 0, -1}, {first_card(), 1, -2}};
  return *all;
}

}  // namespace

Settings& settings() {
  static auto* const settings = new Settings;
  return *settings;
}

Log& log() {
  static auto* const log = new Log;
  return *log;
}

std::recursive_mutex& mutex() {
  static auto* const mutex = new std::recursive_mutex;
  return *mutex;
}

int plug_in(const Card& card, int serial_number) {
  const std::scoped_lock lock(mutex());
  const auto index = static_cast<int>(contexts().size());
  if (index == kMaxDevices) throw std::length_error("stand-in: no room for another device");
  contexts().push_back({card, index, serial_number});
  return index;
}

CUcontext context_of(int device) {
  return device >= 0 && std::cmp_less(device, contexts().size()) ? &contexts()[device] : nullptr;
}

std::vector<CUcontext>& context_stack() {
  thread_local std::vector<CUcontext> stack;
  return stack;
}

CUstreamCaptureMode& capture_mode() {
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

CUstream stream_handle(int device, int64_t id) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return id == 0 ? nullptr : reinterpret_cast<CUstream>((int64_t{device} * kStreamsPerDevice) + id);
}

bool belongs_to(CUstream stream, CUcontext context) {
  return stream == nullptr ||
         reinterpret_cast<intptr_t>(stream) / kStreamsPerDevice == context->index;
}

void begin_capture(CUstream stream) {
  const std::scoped_lock lock(mutex());
  if (stream == nullptr) throw std::invalid_argument("the default stream cannot be captured");
  capture = {stream};
}

bool end_capture() {
  const std::scoped_lock lock(mutex());
  return std::exchange(capture, std::nullopt).value().valid;
}

bool is_captured(CUstream stream) { return capture && capture->stream == stream; }

CUresult break_rule(CUresult status, const std::string& rule) {
  log().broken_rules.push_back(rule);
  return status;
}

CUresult check_against_captures(CUstream stream, const char* call) {
  if (!capture || (!is_captured(stream) && capture_mode() == CU_STREAM_CAPTURE_MODE_RELAXED)) {
    return CUDA_SUCCESS;
  }
  capture->valid = false;
  return break_rule(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, std::string(call) + " during a capture");
}

CUresult sticky_error(int device) {
  const std::scoped_lock lock(mutex());
  return context_of(device)->sticky_error;
}

CUresult wait_for(int device, CUstream stream) {
  const std::scoped_lock lock(mutex());
  ++log().host_waits;
  const CUresult status = check_against_captures(stream, "waiting for a stream");
  return status == CUDA_SUCCESS ? sticky_error(device) : status;
}

}  // namespace tenter::stand_in
