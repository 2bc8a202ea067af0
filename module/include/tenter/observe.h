// Looks at every call in a model without changing what runs, and two tools that do so.
//
//   const auto observation = tenter::observe(*model, {
//       .before = [](const std::string& path, const tenter::Call& call) { ... },
//       .after = [](const std::string& path, const tenter::Call& call) { ... }});
//   std::cout << tenter::summarize(*model, [&] { model(x); });
//
// Observers are not hooks: a fused sequence or a compiled body stays so and is one call, guards
// stay valid, and a seal allows them. They run on the calling thread. The two tools count only the
// calls of the thread that uses them.
#pragma once

#include <tenter/export.h>
#include <tenter/hookable.h>

#include <chrono>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace tenter {

// As Observer in call.h. A module that several paths lead to goes by the first.
struct TENTER_API TreeObserver {
  std::function<void(const std::string& path, const Call& call)> before;
  std::function<void(const std::string& path, const Call& call)> after;
};

// Observes until it is destroyed. A call that is under way then still gets its `after`.
struct [[nodiscard]] TENTER_API Observation {
  std::vector<ScopedHook> observers;
};

// Covers the tenter modules that are under `root` now. Throws if there is none.
TENTER_API Observation observe(torch::nn::Module& root, TreeObserver observer);

struct TENTER_API Summary {
  struct Row {
    std::string path, type;
    std::vector<std::vector<int64_t>> input_shapes, output_shapes;  // Of the first call.
    int64_t parameters = 0;                                         // At any depth under it.
    int64_t calls = 0;
    std::chrono::nanoseconds time{0};
    std::chrono::nanoseconds own_time{0};  // Not spent in other rows' modules.
  };

  std::vector<Row> rows;   // The modules that were called, in the order of their first calls.
  int64_t parameters = 0;  // Of the whole model. A shared one counts once.
};

TENTER_API Summary summarize(torch::nn::Module& root, const std::function<void()>& run);
TENTER_API std::ostream& operator<<(std::ostream& stream, const Summary& summary);

struct TENTER_API NanSource {
  std::string path, type;
  int64_t call = 0;  // How often the module had been called before: in a loop, the step.
  // No module made it: it came from outside, and this is the first that received it.
  bool in_input = false;
};

// The first module that returns NaN without having received any. It also looks into fused cells,
// whose kernels then test each module's tensors.
TENTER_API std::optional<NanSource> find_nan(torch::nn::Module& root,
                                             const std::function<void()>& run);
TENTER_API std::ostream& operator<<(std::ostream& stream, const NanSource& source);

}  // namespace tenter
