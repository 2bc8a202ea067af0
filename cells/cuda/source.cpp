#include "cells/cuda/source.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "cells/cuda/kernels/arguments.h"
#include "cells/cuda/loop_kernel.h"
#include "cells/cuda/row_source.h"

namespace tenter::cuda {
namespace {

using absl::StrAppendFormat;
using absl::StrCat;

class Generator {
 public:
  Generator(const Program& program, const Variant& variant, const Properties& device)
      : program_(program), variant_(variant), device_(device) {}

  std::string run() && {
    const bool has_loop = !program_.loop.stages.empty();
    const std::unique_ptr<LoopKernel> loop =
        has_loop && variant_.schedule != Schedule::kPerStep
            ? make_loop_kernel(program_, variant_.schedule, variant_.product, device_)
            : nullptr;
    StrAppendFormat(&text_,
                    "using Real = %s;\n"
                    "constexpr int kLoopThreads = %d;\n"
                    "#include \"cells/cuda/kernels/product.h\"\n"
                    "#include \"cells/cuda/kernels/teams.h\"\n"
                    "#include \"cells/cuda/kernels/grid_product.h\"\n\n"
                    "namespace tenter::cuda {\n\n%s\n",
                    type_of(real_format(variant_.product)), loop ? loop->threads() : kRowThreads,
                    operation_functions(program_));
    declare_memory();
    chunk_kernels("setup", program_.setup);
    chunk_kernels("before", program_.before);
    chunk_kernels("after", program_.after);
    if (loop) {
      text_ += loop->source();
    } else if (has_loop) {
      step_kernels();
    }
    return std::move(text_) + "\n}\n";
  }

 private:
  void declare_memory() {
    size_t views = program_.arrays.size();
    for (const Stage& stage : program_.loop.stages) views += stage.products.size();
    StrAppendFormat(&text_, "struct Params { Call call; View views[%d]; double scalars[%d]; };\n",
                    views + 1, program_.scalars + 1);  // C++ has no empty arrays.
    for (size_t i = 0; i < variant_.arrays.size(); ++i) {
      StrAppendFormat(&text_, "using Array%d = Global<%s>;\n", i, type_of(variant_.arrays[i]));
    }
  }

  void chunk_kernels(const char* phase, const std::vector<Stage>& stages) {
    for (size_t i = 0; i < stages.size(); ++i) {
      if (stages[i].rows.empty()) continue;
      const std::string name = StrCat(phase, i);
      text_ += row_function(name, stages[i].rows, program_, /*in_loop=*/false);
      StrAppendFormat(
          &text_,
          "TENTER_KERNEL(%1$s, kRowThreads) {\n"
          "  for (int step = layer_index(); step < p.call.steps; step += layer_count())\n"
          "    run_%1$s(p, whole_batch(p.call, kRowThreads, step));\n}\n",
          name);
    }
  }

  void step_kernels() {
    text_ += stage_functions(program_, {program_, Schedule::kPerStep, variant_.product, device_});
    std::vector<std::string> names{"enter", "head", "turn", "leave"};
    for (size_t i = 0; i < program_.loop.stages.size(); ++i) names.push_back(StrCat("stage", i));
    for (const std::string& name : names) {
      StrAppendFormat(&text_,
                      "TENTER_KERNEL(%1$s, kRowThreads) {\n"
                      "  run_%1$s(p, whole_batch(p.call, kRowThreads, p.call.step));\n}\n",
                      name);
    }
  }

  const Program& program_;
  const Variant& variant_;
  const Properties& device_;
  std::string text_;
};

}  // namespace

std::string generate_source(const Program& program, const Variant& variant,
                            const Properties& device) {
  return Generator(program, variant, device).run();
}

}  // namespace tenter::cuda
