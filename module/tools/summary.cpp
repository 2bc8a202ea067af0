#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <tenter/observe.h>

#include <algorithm>
#include <array>
#include <ostream>

#include "module/tools/this_thread.h"

namespace tenter {
namespace {

using Clock = std::chrono::steady_clock;
using Shapes = std::vector<std::vector<int64_t>>;

int64_t count_parameters(const torch::nn::Module& module) {
  absl::flat_hash_set<const void*> seen;
  int64_t count = 0;
  for (const at::Tensor& parameter : module.parameters()) {
    if (seen.insert(parameter.unsafeGetTensorImpl()).second) count += parameter.numel();
  }
  return count;
}

Shapes shapes_of(const Call::Tensors& tensors) {
  Shapes shapes;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined() && !tensor.is_nested()) shapes.push_back(tensor.sizes().vec());
  }
  return shapes;
}

// An accelerator may still be working on them.
Clock::time_point when_ready(const Call::Tensors& tensors) {
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined() || tensor.is_cpu() || tensor.is_meta()) continue;
    const c10::impl::VirtualGuardImpl device(tensor.device().type());
    device.synchronizeStream(device.getStream(tensor.device()));
  }
  return Clock::now();
}

std::string short_type(std::string type) {
  if (type.find('<') == std::string::npos && type.rfind("::") != std::string::npos) {
    type.erase(0, type.rfind("::") + 2);
  }
  if (type.ends_with("Impl")) type.resize(type.size() - 4);
  return type == "AnySequential" ? "Sequential" : type;
}

std::string milliseconds(std::chrono::nanoseconds time) {
  return absl::StrFormat("%.3f", std::chrono::duration<double, std::milli>(time).count());
}

std::string join_shapes(const Shapes& shapes) {
  return absl::StrJoin(shapes, " ", [](std::string* out, const std::vector<int64_t>& shape) {
    *out += c10::str(at::IntArrayRef(shape));
  });
}

}  // namespace

Summary summarize(torch::nn::Module& root, const std::function<void()>& run) {
  struct OpenCall {
    size_t row;
    Clock::time_point start;
  };
  Summary summary;
  std::vector<OpenCall> open;
  absl::flat_hash_map<const Hookable*, size_t> rows;
  // Other threads may still be inside these afterwards, and read only their own copy of `thread`.
  const uint64_t thread = detail::this_thread_number();
  const auto before = [&, thread](const std::string& path, const Call& call) {
    if (detail::this_thread_number() != thread) return;
    const auto [place, is_new] = rows.emplace(&call.module(), summary.rows.size());
    if (is_new) summary.rows.push_back({path, call.module().name(), shapes_of(call.inputs)});
    open.push_back({place->second, when_ready(call.inputs)});
  };
  const auto after = [&, thread](const std::string& /*path*/, const Call& call) {
    if (detail::this_thread_number() != thread) return;
    const auto time = when_ready(call.outputs) - open.back().start;
    Summary::Row& row = summary.rows[open.back().row];
    open.pop_back();
    if (row.calls++ == 0) row.output_shapes = shapes_of(call.outputs);
    row.time += time;
    row.own_time += time;
    if (!open.empty()) summary.rows[open.back().row].own_time -= time;
  };
  {
    const Observation observation = observe(root, {before, after});
    run();
  }
  for (Summary::Row& row : summary.rows) row.parameters = count_parameters(find(root, row.path));
  summary.parameters = count_parameters(root);
  return summary;
}

std::ostream& operator<<(std::ostream& stream, const Summary& summary) {
  constexpr size_t kColumns = 8;
  constexpr size_t kTextColumns = 4;
  std::vector<std::array<std::string, kColumns>> lines{
      {"module", "type", "input", "output", "parameters", "calls", "ms", "own ms"}};
  for (const Summary::Row& row : summary.rows) {
    lines.push_back({row.path.empty() ? "(root)" : row.path, short_type(row.type),
                     join_shapes(row.input_shapes), join_shapes(row.output_shapes),
                     std::to_string(row.parameters), std::to_string(row.calls),
                     milliseconds(row.time), milliseconds(row.own_time)});
  }
  std::array<int, kColumns> widths{};
  for (const auto& line : lines) {
    for (size_t i = 0; i < kColumns; ++i) widths[i] = std::max<int>(widths[i], line[i].size());
  }
  for (const auto& line : lines) {
    for (size_t i = 0; i < kColumns; ++i) {
      stream << (i < kTextColumns ? absl::StrFormat("%-*s", widths[i], line[i])
                                  : absl::StrFormat("%*s", widths[i], line[i]))
             << (i + 1 < kColumns ? "  " : "\n");
    }
  }
  return stream << summary.parameters << " parameters\n";
}

}  // namespace tenter
