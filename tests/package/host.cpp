// Loads the plug-in, and prints what a module gives after a save and a load with its hooks.
#include <ATen/ops/ones.h>
#include <dlfcn.h>
#include <tenter/checkpoint.h>
#include <tenter/module.h>

#include <iostream>

namespace {

struct Identity : tenter::Module<at::Tensor(const at::Tensor&)> {
  at::Tensor compute(const at::Tensor& x) override { return x; }
};

}  // namespace

int main() try {
  void* plugin = dlopen("./libplugin.so", RTLD_NOW | RTLD_LOCAL);
  TORCH_CHECK(plugin != nullptr, dlerror());
  Identity hooked;
  reinterpret_cast<void (*)(tenter::Hookable&)>(dlsym(plugin, "add_hooks"))(hooked);
  tenter::save(hooked, "hooked.safetensors");
  Identity loaded;
  tenter::load(loaded, "hooked.safetensors");
  std::cout << loaded.forward(at::ones({})).item<double>() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
