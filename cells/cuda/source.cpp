#include "cells/cuda/source.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>

#include "cells/cuda/row_source.h"

namespace tenter::cuda {
namespace {

using absl::StrAppendFormat;
using absl::StrCat;

const char* type_of(Format format) {
  return std::array{"float", "double", "Half", "BFloat", "Tf32"}[static_cast<size_t>(format)];
}

class Generator {
 public:
  Generator(const Program& program, const Variant& variant, const Properties& device)
      : program_(program),
        variant_(variant),
        layout_(program, variant.schedule, variant.product, device),
        tensor_cores_(uses_tensor_cores(variant.product, device)) {}

  std::string run() && {
    StrAppendFormat(&text_,
                    "using Real = %s;\n"
                    "constexpr int kLoopThreads = %d;\n"
                    "#include \"cells/cuda/kernels/product.h\"\n"
                    "#include \"cells/cuda/kernels/teams.h\"\n\n"
                    "namespace tenter::cuda {\n\n%s\n",
                    type_of(real_format(variant_.product)), layout_.threads(),
                    operation_functions(program_));
    declare_memory();
    chunk_kernels("setup", program_.setup);
    chunk_kernels("before", program_.before);
    chunk_kernels("after", program_.after);
    if (!program_.loop.stages.empty()) {
      loop_functions();
      variant_.schedule == Schedule::kPerStep ? step_kernels() : loop_kernel();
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
    for (int i = 0; const LocalLayout& local : layout_.locals()) {
      StrAppendFormat(&text_, "using Local%d = Local<%s, %d, %d, %d, %d, %d>;\n", i++,
                      type_of(local.format), layout_.row_bytes(), local.offset, local.stride,
                      local.copies, local.parts);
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

  void loop_functions() {
    const Loop& loop = program_.loop;
    const auto add = [&](const std::string& name, const RowProgram& rows) {
      text_ += row_function(name, rows, program_, /*in_loop=*/true);
    };
    add("start", loop.enter);
    add("resume", loop.resume);
    add("head", loop.head);
    for (size_t i = 0; i < loop.stages.size(); ++i) add(StrCat("stage", i), loop.stages[i].rows);
    add("turn", loop.turn);
    add("leave", loop.leave);
    text_ +=
        "\ntemplate <class Index>\n"
        "TENTER_DEVICE void run_enter(const Params& p, const Rows<Index>& at) {\n"
        "  p.call.resumes ? run_resume(p, at) : run_start(p, at);\n}\n\n";
  }

  void step_kernels() {
    std::vector<std::string> names{"enter", "head", "turn", "leave"};
    for (size_t i = 0; i < program_.loop.stages.size(); ++i) names.push_back(StrCat("stage", i));
    for (const std::string& name : names) {
      StrAppendFormat(&text_,
                      "TENTER_KERNEL(%1$s, kRowThreads) {\n"
                      "  run_%1$s(p, whole_batch(p.call, kRowThreads, p.call.step));\n}\n",
                      name);
    }
  }

  void loop_kernel() {
    std::string weights;
    std::string step;
    size_t view = program_.arrays.size();
    const std::vector<Stage>& stages = program_.loop.stages;
    for (size_t i = 0; i < stages.size(); ++i) {
      for (const MatrixProduct& product : stages[i].products) {
        StrAppendFormat(&weights,
                        "  const Product<Local%1$d, Local%2$d, %3$d, %4$d, %5$d> weight%6$d(team, "
                        "Global<%7$s, false>{p.views[%6$d]});\n",
                        product.operand, product.result, product.weight.width_in(),
                        product.weight.width_out(), tensor_cores_, view,
                        type_of(tensor_format(variant_.product)));
        StrAppendFormat(&step, "    weight%d.multiply(team, step);\n", view++);
      }
      if (!stages[i].products.empty()) step += "    team.sync_products();\n";
      const bool turns = i + 1 == stages.size() && !program_.loop.turn.empty();
      StrAppendFormat(&step, "    %srun_stage%d(p, team.at(step));\n    team.sync_rows();\n",
                      turns ? "step + 1 < p.call.steps ? run_turn(p, team.at(step)) : " : "", i);
    }
    StrAppendFormat(&text_,
                    "TENTER_KERNEL(loop, kLoopThreads) {\n"
                    "  %s team(p.call, %d);\n%s"
                    "  run_enter(p, team.at(0));\n"
                    "  team.sync_rows();\n"
                    "  run_head(p, team.at(0));\n"
                    "  team.sync_rows();\n"
                    "  for (int step = 0; step < p.call.steps; ++step) {\n%s  }\n"
                    "  run_leave(p, team.at(p.call.steps));\n}\n",
                    variant_.schedule == Schedule::kGrid ? "GridTeam" : "ResidentTeam",
                    layout_.row_bytes(), weights, step);
  }

  const Program& program_;
  const Variant& variant_;
  LoopLayout layout_;
  bool tensor_cores_;
  std::string text_;
};

}  // namespace

std::string generate_source(const Program& program, const Variant& variant,
                            const Properties& device) {
  return Generator(program, variant, device).run();
}

}  // namespace tenter::cuda
