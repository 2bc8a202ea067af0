// The driver's functions that tenter may call. It has none that begins a capture or waits for the
// whole device, so code that used one would find no driver at all.
#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <span>

#include "tests/cuda/emulator/host_kernels.h"
#include "tests/cuda/stand_in/state.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct CUfunc_st {
  CUmodule module;
  std::string name;
  int max_shared_bytes = 48 << 10;  // Until it opts in to more.
};

struct CUmod_st {
  CUcontext context;
  std::string image;
  tenter::testing::HostKernels kernels;
  std::map<std::string, CUfunc_st> functions;
};

namespace {

using namespace tenter::stand_in;
using tenter::cuda::LaunchShape;

enum class Needs : uint8_t { kNothing, kInit, kContext };

bool is_initialised = false;

CUcontext current() { return context_stack().back(); }

CUresult enter(const char* function, Needs needs, const std::function<CUresult()>& body) {
  const std::scoped_lock lock(mutex());
  if (needs != Needs::kNothing && !is_initialised) {
    return break_rule(CUDA_ERROR_NOT_INITIALIZED, std::string(function) + " before cuInit");
  }
  if (needs == Needs::kContext && context_stack().empty()) {
    return break_rule(CUDA_ERROR_INVALID_CONTEXT, std::string(function) + " without a context");
  }
  if (needs == Needs::kContext && current()->sticky_error != CUDA_SUCCESS) {
    return current()->sticky_error;
  }
  const CUresult injected = settings().inject ? settings().inject(function) : CUDA_SUCCESS;
  return injected == CUDA_SUCCESS ? body() : injected;
}

CUresult answer(auto* place, auto value) {
  *place = value;
  return CUDA_SUCCESS;
}

// Machine code runs on its own major version, from its own minor one up. PTX runs on any newer
// card.
CUresult check_image(const ImageHeader& header) {
  const int capability = current()->card.properties.capability;
  const int driver = settings().driver_version;
  if (header.architecture > capability ||
      (!header.is_ptx && header.architecture / 10 != capability / 10)) {
    return break_rule(CUDA_ERROR_NO_BINARY_FOR_GPU, "an image for another architecture");
  }
  if (header.is_ptx && header.nvrtc_version > (driver / 1000 * 100) + (driver % 1000 / 10)) {
    return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  }
  return header.nvrtc_version / 100 > driver / 1000 ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

LaunchShape shape_of(const CUlaunchConfig& config) {
  LaunchShape shape{.blocks = config.gridDimX,
                    .layers = static_cast<int>(config.gridDimY),
                    .threads = static_cast<int>(config.blockDimX),
                    .shared_bytes = config.sharedMemBytes};
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
      shape.cooperative = attribute.value.cooperative != 0;
    } else if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      shape.cluster = static_cast<int>(attribute.value.clusterDim.x);
    }
  }
  return shape;
}

// Null if the launch keeps to all.
const char* broken_limit(CUfunction function, const LaunchShape& shape) {
  const Card& card = current()->card;
  if (function->module->context != current()) return "a function of another context";
  if (shape.blocks < 1 || shape.blocks > INT32_MAX) return "a grid's width";
  if (shape.layers < 1 || shape.layers > 65535) return "a grid's height";
  if (shape.threads < 1 || shape.threads > function->module->kernels.threads_of(function->name)) {
    return "the launch bound";
  }
  if (shape.shared_bytes > function->max_shared_bytes) return "shared memory without opting in";
  if (shape.cluster > (card.properties.capability >= 90 ? 8 : 1)) return "a cluster's size";
  if (shape.blocks % shape.cluster != 0) return "a grid of whole clusters";
  if (function->module->kernels.parameter_bytes_of(function->name) > 32764) return "parameters";
  return nullptr;
}

CUresult launch(const CUlaunchConfig& config, CUfunction function, const void* parameter) {
  const LaunchShape shape = shape_of(config);
  if (const char* limit = broken_limit(function, shape)) {
    return break_rule(CUDA_ERROR_INVALID_VALUE, limit);
  }
  if (!belongs_to(config.hStream, current())) {
    return break_rule(CUDA_ERROR_INVALID_HANDLE, "a stream of another context");
  }
  if (shape.cooperative && shape.blocks > current()->card.usable_multiprocessors) {
    // A share of MPS does not show in the occupancy, so a caller can only try.
    return shape.blocks <= current()->card.properties.multiprocessors
               ? CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
               : break_rule(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, "blocks that cannot all run");
  }
  log().launches.push_back(
      {function->name, shape, current()->index, config.hStream, std::this_thread::get_id()});
  static std::mt19937 random(1);  // NOLINT(*-random-generator-seed): a test has to repeat.
  try {
    function->module->kernels.run(function->name, shape, parameter, random, current()->index);
  } catch (const std::runtime_error&) {
    current()->sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;  // Only later calls report it.
  }
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuInit(unsigned /*flags*/) {
  return enter("cuInit", Needs::kNothing, [] { return answer(&is_initialised, true); });
}

CUresult cuDriverGetVersion(int* version) { return answer(version, settings().driver_version); }

CUresult cuGetErrorName(CUresult error, const char** name) {
  const std::scoped_lock lock(mutex());
  static std::map<int, std::string> names;
  return answer(name,
                names.emplace(error, "CUDA_ERROR_" + std::to_string(error)).first->second.c_str());
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  return answer(text, "from the stand-in");
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return enter("cuDeviceGet", Needs::kInit, [&] {
    return context_of(ordinal) == nullptr ? CUDA_ERROR_INVALID_DEVICE : answer(device, ordinal);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return enter("cuDeviceGetAttribute", Needs::kInit, [&] {
    const tenter::cuda::Properties& card = context_of(device)->card.properties;
    const std::map<CUdevice_attribute, int64_t> values{
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card.capability / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card.capability % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, card.multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, card.shared_bytes},
        {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, card.cooperative}};
    return answer(value, values.at(attribute));
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return enter("cuDeviceGetName", Needs::kInit, [&] {
    std::strncpy(name, context_of(device)->card.name, length);
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return enter("cuDeviceGetUuid", Needs::kInit, [&] {
    *uuid = {};
    std::memcpy(uuid, &context_of(device)->serial_number, sizeof(int));
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return enter("cuDevicePrimaryCtxRetain", Needs::kInit,
               [&] { return answer(context, context_of(device)); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return enter("cuCtxPushCurrent", Needs::kInit, [&] {
    context_stack().push_back(context);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  const std::scoped_lock lock(mutex());
  if (context_stack().empty()) return break_rule(CUDA_ERROR_INVALID_CONTEXT, "no context to pop");
  *context = current();
  context_stack().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode());
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return enter("cuStreamIsCapturing", Needs::kContext, [&] {
    return answer(status, is_captured(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                              : CU_STREAM_CAPTURE_STATUS_NONE);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return enter("cuStreamSynchronize", Needs::kContext,
               [&] { return wait_for(current()->index, stream); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return enter("cuModuleLoadData", Needs::kContext, [&] {
    ImageHeader header{};
    std::memcpy(&header, image, sizeof(header));
    for (const CUresult status :
         {check_against_captures(nullptr, "loading a module"), check_image(header)}) {
      if (status != CUDA_SUCCESS) return status;
    }
    const char* text = static_cast<const char*>(image) + sizeof(header);
    const std::string source(text, header.source_bytes);
    static auto* const modules = new std::deque<CUmod_st>;
    modules->push_back(
        {current(), std::string(text + header.source_bytes, header.image_bytes),
         tenter::testing::HostKernels(settings().tamper ? settings().tamper(source) : source)});
    return answer(module, &modules->back());
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return enter("cuModuleGetFunction", Needs::kContext, [&] {
    // The name as a whole symbol of machine code, or as an entry of PTX.
    const auto has = [&](const std::string& text) {
      return module->image.find(text) != std::string::npos;
    };
    if (!has('\0' + std::string(name) + '\0') && !has(".entry " + std::string(name) + '(')) {
      return break_rule(CUDA_ERROR_NOT_FOUND, std::string("no kernel is named ") + name);
    }
    const std::string bare = std::string(name).substr(std::strlen("tenter_"));
    return answer(function, &module->functions.try_emplace(bare, module, bare).first->second);
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return enter("cuFuncSetAttribute", Needs::kContext, [&] {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
        value > current()->card.properties.shared_bytes) {
      return break_rule(CUDA_ERROR_INVALID_VALUE, "more shared memory than the card has");
    }
    return answer(&function->max_shared_bytes, value);
  });
}

// It takes a block to fill a multiprocessor.
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t shared_bytes) {
  return enter("cuOccupancyMaxActiveBlocksPerMultiprocessor", Needs::kContext, [&] {
    const LaunchShape shape{.threads = threads, .shared_bytes = static_cast<int64_t>(shared_bytes)};
    const bool fits =
        broken_limit(function, shape) == nullptr && current()->card.usable_multiprocessors > 0;
    return answer(blocks, fits ? 1 : 0);
  });
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function,
                                      const CUlaunchConfig* config) {
  return enter("cuOccupancyMaxActiveClusters", Needs::kContext, [&] {
    const LaunchShape shape = shape_of(*config);
    if (const char* limit = broken_limit(function, shape)) {
      return break_rule(CUDA_ERROR_INVALID_CLUSTER_SIZE, limit);
    }
    return answer(clusters, current()->card.usable_multiprocessors / shape.cluster);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void** /*extra*/) {
  return enter("cuLaunchKernelEx", Needs::kContext,
               [&] { return launch(*config, function, parameters[0]); });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
