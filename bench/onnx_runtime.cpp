// ONNX Runtime on a model of one node, whose weights are initializers, so that it packs them once.
#include <core/session/onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <memory>

#include "bench/peer.h"

namespace tenter::bench {
namespace {

using Sizes = std::vector<int64_t>;

Ort::Value owning(const std::vector<float>& values, const Sizes& sizes) {
  auto value = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), sizes.data(),
                                               sizes.size());
  std::ranges::copy(values, value.GetTensorMutableData<float>());
  return value;
}

Ort::Value viewing(std::span<float> values, const Sizes& sizes) {
  return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                                  values.data(), values.size(), sizes.data(), sizes.size());
}

class OnnxRuntime {
 public:
  explicit OnnxRuntime(const Problem& problem)
      : states_(problem.block == problem.shape.steps ? 0 : 1 + (problem.is_lstm ? 1 : 0)) {
    const auto [name, steps, batch, in, hidden] = problem.shape;
    const Sizes state{1, batch, hidden};
    const std::array input_sizes{Sizes{problem.block, batch, in}, state, state};
    const std::array output_sizes{Sizes{problem.block, 1, batch, hidden}, state, state};
    Ort::Graph graph = one_node(problem);
    std::vector<Ort::ValueInfo> inputs = describe(kInputs, input_sizes);
    std::vector<Ort::ValueInfo> outputs = describe(kOutputs, output_sizes);
    graph.SetInputs(inputs);
    graph.SetOutputs(outputs);
    Ort::Model model(std::vector<Ort::Model::DomainOpsetPair>{{"", 14}});
    model.AddGraph(graph);
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(problem.threads);
    session_ = Ort::Session(environment_, model, options);

    // The blocks read and write two sets of states in turn.
    const size_t size = batch * hidden;
    memory_.resize(4 * size);
    const size_t rows = problem.block * batch;
    for (int64_t block = 0; block < steps / problem.block; ++block) {
      inputs_.push_back(viewing(problem.x.subspan(block * rows * in, rows * in), input_sizes[0]));
      outputs_.push_back(
          viewing(problem.y.subspan(block * rows * hidden, rows * hidden), output_sizes[0]));
      for (size_t i = 0; i < states_; ++i) {
        const auto set = [&](int64_t turn) {
          return std::span(memory_).subspan((turn % 2 * 2 + i) * size, size);
        };
        inputs_.push_back(viewing(set(block), state));
        outputs_.push_back(viewing(set(block + 1), state));
      }
    }
  }

  void run() {
    std::ranges::fill(memory_, 0);
    for (size_t i = 0; i < inputs_.size(); i += 1 + states_) {
      session_.Run(options_, kInputs.data(), &inputs_[i], 1 + states_, kOutputs.data(),
                   &outputs_[i], 1 + states_);
    }
  }

 private:
  using Names = std::array<const char*, 3>;
  static constexpr Names kInputs{"x", "h", "c"};
  static constexpr Names kOutputs{"y", "next_h", "next_c"};

  std::vector<Ort::ValueInfo> describe(const Names& names,
                                       const std::array<Sizes, 3>& sizes) const {
    std::vector<Ort::ValueInfo> infos;
    for (size_t i = 0; i <= states_; ++i) {
      const Ort::TensorTypeAndShapeInfo tensor(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, sizes[i]);
      infos.emplace_back(names[i], Ort::TypeInfo::CreateTensorInfo(tensor.GetConst()).GetConst());
    }
    return infos;
  }

  Ort::Graph one_node(const Problem& problem) const {
    const std::vector order = problem.is_lstm ? std::vector{0, 3, 1, 2} : std::vector{1, 0, 2};
    const int64_t hidden = problem.shape.hidden;
    const int64_t gates = std::ssize(order) * hidden;
    std::vector<float> bias = reorder_gates(problem.bias_ih, order);
    std::ranges::copy(reorder_gates(problem.bias_hh, order), std::back_inserter(bias));

    Ort::Graph graph;
    const auto add = [&](const char* name, Ort::Value value) {
      graph.AddInitializer(name, value, false);
    };
    add("w", owning(reorder_gates(problem.weight_ih, order), {1, gates, problem.shape.in}));
    add("r", owning(reorder_gates(problem.weight_hh, order), {1, gates, hidden}));
    add("b", owning(bias, {1, 2 * gates}));

    constexpr int64_t kYes = 1;
    std::vector<Ort::OpAttr> attributes;
    attributes.emplace_back("hidden_size", &hidden, 1, ORT_OP_ATTR_INT);
    if (!problem.is_lstm) attributes.emplace_back("linear_before_reset", &kYes, 1, ORT_OP_ATTR_INT);
    std::vector<std::string> inputs{"x", "w", "r", "b", ""};
    inputs.insert(inputs.end(), kInputs.begin() + 1, kInputs.begin() + 1 + states_);
    Ort::Node node(problem.is_lstm ? "LSTM" : "GRU", "", "rnn", inputs,
                   {kOutputs.begin(), kOutputs.begin() + 1 + states_}, attributes);
    graph.AddNode(node);
    return graph;
  }

  size_t states_;
  Ort::Env environment_;
  Ort::Session session_{nullptr};
  Ort::RunOptions options_;
  std::vector<float> memory_;
  std::vector<Ort::Value> inputs_, outputs_;  // Block after block.
};

std::function<void()> prepare(const Problem& problem) {
  return [runtime = std::make_shared<OnnxRuntime>(problem)] { runtime->run(); };
}

}  // namespace

const Peer tenter_peer{"ONNX Runtime", prepare};

}  // namespace tenter::bench
