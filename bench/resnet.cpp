// ResNet-18 called 11 times in a loop, from stock layers and from tenter's.
#include <tenter/nn.h>
#include <torch/cuda.h>

#include <map>

#include "bench/comparison.h"
#include "bench/contest.h"

#ifdef TENTER_LIBTORCH_HAS_CUDA
#include <tenter/cuda_graphs.h>
#endif

namespace tenter::bench {
namespace {

using torch::Tensor;

struct StockKit {
  template <class Stock>
  using Layer = Stock;
  using Sequential = torch::nn::Sequential;

  struct Base : torch::nn::Module {
    virtual Tensor compute(const Tensor& x) = 0;
    Tensor forward(const Tensor& x) { return compute(x); }
  };
};

struct TenterKit {
  template <class Stock>
  using Layer = Hooked<Stock>;
  using Sequential = nn::Sequential;
  using Base = Module<Tensor(const Tensor&)>;
};

template <class Kit>
void add_convolution(typename Kit::Sequential& list, int64_t in, int64_t out, int64_t size,
                     int64_t stride) {
  list->push_back(typename Kit::template Layer<torch::nn::Conv2d>(
      torch::nn::Conv2dOptions(in, out, size).stride(stride).padding(size / 2).bias(false)));
  list->push_back(typename Kit::template Layer<torch::nn::BatchNorm2d>(out));
}

template <class Kit>
auto relu() {
  return typename Kit::template Layer<torch::nn::ReLU>(torch::nn::ReLUOptions(/*inplace=*/true));
}

template <class Kit>
struct Block : Kit::Base {
  Block(int64_t in, int64_t out) {
    add_convolution<Kit>(body, in, out, 3, in == out ? 1 : 2);
    body->push_back(relu<Kit>());
    add_convolution<Kit>(body, out, out, 3, 1);
    if (in != out) add_convolution<Kit>(shortcut, in, out, 1, 2);
    this->register_module("body", body);
    this->register_module("shortcut", shortcut);
  }

  Tensor compute(const Tensor& x) override {
    return body->forward(x).add_(shortcut->is_empty() ? x : shortcut->forward(x)).relu_();
  }

  typename Kit::Sequential body, shortcut;
};

template <class Kit>
typename Kit::Sequential resnet18(at::Device device) {
  typename Kit::Sequential net;
  add_convolution<Kit>(net, 3, 64, 7, 2);
  net->push_back(relu<Kit>());
  net->push_back(typename Kit::template Layer<torch::nn::MaxPool2d>(
      torch::nn::MaxPool2dOptions(3).stride(2).padding(1)));
  int64_t width = 64;
  for (const int64_t next : {64, 64, 128, 128, 256, 256, 512, 512}) {
    net->push_back(std::make_shared<Block<Kit>>(std::exchange(width, next), next));
  }
  net->push_back(typename Kit::template Layer<torch::nn::AdaptiveAvgPool2d>(1));
  net->push_back(typename Kit::template Layer<torch::nn::Flatten>());
  net->push_back(typename Kit::template Layer<torch::nn::Linear>(512, 1000));
  net->eval();
  net->to(device);
  return net;
}

using Ways = std::map<std::string, std::function<Tensor(const Tensor&)>>;

Ways ways_on(at::Device device) {
  auto stock = resnet18<StockKit>(device);
  auto ours = resnet18<TenterKit>(device);
  // The same memory, since where the weights lie is worth more than a percent.
  for (size_t i = 0; i < stock->parameters().size(); ++i) {
    ours->parameters()[i].set_data(stock->parameters()[i]);
  }
  Ways ways{{"stock", [=](const Tensor& x) mutable { return stock->forward(x); }},
            {"tenter", [=](const Tensor& x) mutable { return ours(x); }}};
#ifdef TENTER_LIBTORCH_HAS_CUDA
  if (device.is_cuda()) {
    const auto graphs = std::make_shared<GraphCache>(
        *ours, [=](at::TensorList in) mutable { return std::vector{ours(in[0])}; },
        record_cuda_graph);
    ways["cuda_graph"] = [graphs](const Tensor& x) { return (*graphs)({x})[0]; };
  }
#endif
  return ways;
}

void add_resnet(std::vector<Comparison>& all, at::Device device) {
  const Contest contest(device.is_cuda() ? "gpu/resnet18/inference" : "resnet18/inference");
  const auto shared = std::make_shared<std::weak_ptr<Ways>>();
  const auto time = [&](const std::string& name) {
    return contest.time(name, 1, [=]() -> Run {
      std::shared_ptr<Ways> ways = shared->lock();
      if (!ways) *shared = ways = std::make_shared<Ways>(ways_on(device));
      torch::manual_seed(0);
      return [=, x = torch::randn({1, 3, 224, 224}, device)] {
        constexpr int kCalls = 11;
        const torch::NoGradGuard no_grad;
        const auto& way = ways->at(name);
        Tensor y;
        for (int i = 0; i < kCalls; ++i) y = way(x);
        return y;
      };
    });
  };
  const std::string stock = time("stock");
  all.push_back({.title = device.is_cuda() ? "ResNet-18, 11 calls, GPU" : "ResNet-18, 11 calls",
                 .ours = time("tenter"),
                 .peers = {stock},
                 .min_speedup = 0.99});
#ifdef TENTER_LIBTORCH_HAS_CUDA
  if (device.is_cuda()) all.push_back({"the same as a CUDA graph", time("cuda_graph"), {stock}});
#endif
}

}  // namespace

std::vector<Comparison> register_resnet_benchmarks() {
  std::vector<Comparison> all;
  add_resnet(all, at::kCPU);
  if (torch::cuda::is_available()) add_resnet(all, at::kCUDA);
  return all;
}

}  // namespace tenter::bench
