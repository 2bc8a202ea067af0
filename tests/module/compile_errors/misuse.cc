// Must not compile. check.cmake has the words that the compiler has to give for each class.
#include <tenter/containers.h>

using torch::Tensor;

struct Base : tenter::Module<Tensor(const Tensor&)> {
  Tensor compute(const Tensor& x) override { return x; }
};

struct SameSignature : Base {
  Tensor forward(const Tensor& x) { return x; }
};

struct InAHolderImpl : Base {
  Tensor forward(Tensor x) { return x; }
};
TORCH_MODULE(InAHolder);

struct InAContainer : Base {
  Tensor forward(const Tensor& x, int times = 1) { return x * times; }
};
const tenter::nn::Sequential container(std::make_shared<InAContainer>());

struct AsAChild : Base {
  template <class T>
  Tensor forward(const T& x) {
    return x;
  }
};
const auto child = Base().register_module("child", std::make_shared<AsAChild>());

struct OnItsOwn : Base {
  Tensor forward(const Tensor& x, const Tensor& y) { return x + y; }
};
