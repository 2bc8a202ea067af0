// Runs an AOTInductor package, which export.py writes, as the body of the matching module.
#include <tenter/checkpoint.h>
#include <tenter/nn.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iostream>

namespace nn = tenter::nn;
using torch::Tensor;

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("expected the folder that export.py has written.");
  const std::filesystem::path folder = argv[1];
  nn::Sequential model(
      {{"encoder", nn::Sequential(nn::Linear(16, 32), nn::GELU(), nn::Linear(32, 8), nn::Tanh())},
       {"head", nn::Linear(8, 2)}});
  tenter::load(*model, folder / "model.pt");
  model->eval();
  const torch::NoGradGuard no_grad;
  const Tensor x = torch::randn({5, 16});
  const Tensor original = model(x);

  torch::inductor::AOTIModelPackageLoader package(folder / "encoder.pt2");
  bool ran_compiled = false;
  const tenter::Substitution installed = tenter::find(*model, "encoder")
                                             .substitute(
                                                 [&](const Tensor& input) {
                                                   ran_compiled = true;
                                                   return package.run({input.contiguous()})[0];
                                                 },
                                                 {.inference_only = true});

  const auto call = [&](const char* label) {
    ran_compiled = false;
    const bool same = model(x).allclose(original, 1e-5, 1e-6);
    std::cout << label << ": " << (ran_compiled ? "compiled" : "original") << ", "
              << (same ? "same" : "other") << " result\n";
  };
  call("no hook");
  const tenter::HookHandle handle =
      tenter::find(*model, "encoder.1").register_forward_hook([](tenter::Call& inner) {
        inner.outputs[0] = -inner.outputs[0];
      });
  call("a hook inside");
  handle.remove();
  call("hook removed");
} catch (const std::exception& error) {
  std::cerr << "aot_inductor: " << error.what() << '\n';
  return 1;
}
