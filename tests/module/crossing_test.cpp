// Random models with every feature go through random operations, and must stay what they were.
#include <tenter/tenter.h>
#include <torch/torch.h>

#include <random>
#include <set>
#include <sstream>

#include "tests/lifetime/effort.h"
#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/saved_hooks.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

// Every layer maps [steps, batch, kWidth] to the same.
constexpr int64_t kWidth = 3;

struct StockBlockImpl : torch::nn::Cloneable<StockBlockImpl> {
  StockBlockImpl() { StockBlockImpl::reset(); }
  void reset() override { head = register_module("head", nn::Linear(kWidth, kWidth)); }
  void reset_head() { head = replace_module("head", nn::Linear(kWidth, kWidth)); }
  Tensor forward(const Tensor& x) { return x + head(x); }

  nn::Linear head = nullptr;
};

template <class Layer>
struct OverTime : Module<Tensor(const Tensor&)> {
  explicit OverTime(std::function<Layer()> make) : make(std::move(make)) {}
  Tensor compute(const Tensor& x) override {
    return after(std::get<0>(rnn(x, {}, {.lengths = torch::tensor({3, 2})})));
  }
  std::shared_ptr<Hookable> rebuild() const override { return std::make_shared<OverTime>(make); }

  std::function<Layer()> make;
  Layer rnn = register_module("rnn", make());
  nn::Sequential after = register_module("after", nn::Sequential(nn::Identity()));
};

class Drawer {
 public:
  explicit Drawer(uint32_t seed) : random_(seed) {}
  size_t pick(size_t count) { return random_() % count; }

  // The same for one seed, but for the values.
  nn::Sequential bare_model() {
    nn::Sequential model(nn::Linear(kWidth, kWidth), nn::Tanh());
    for (int i = 0; i < 4; ++i) model->push_back(layer(/*depth=*/0));
    model->eval();
    return model;
  }

  // A hook holds only parameters of its own layer or earlier ones, so the front is a model too.
  void decorate(nn::Sequential& model) {
    std::set<const Hookable*> seen;
    std::vector<Tensor> parameters;
    for (const auto& layer : model->named_children()) {
      std::vector<Hookable*> modules;
      for (const auto& item : (*layer)->named_modules(layer.key())) {
        auto* const module = (*item)->as<Hookable>();
        if (module == nullptr || !seen.insert(module).second) continue;
        modules.push_back(module);
        parametrize_some(*module, pick(2) == 0 ? model.get() : nullptr, item.key());
      }
      std::ranges::copy((*layer)->parameters(), std::back_inserter(parameters));
      for (Hookable* module : modules) {
        while (pick(4) == 0) {
          const Tensor held = pick(3) == 0 ? leaf(1.5) : parameters[pick(parameters.size())];
          module->register_forward_hook(Gain{held, static_cast<int>(pick(3))},
                                        {.prepend = pick(3) == 0});
        }
      }
    }
  }

 private:
  nn::AnyLayer layer(int depth) {  // NOLINT(misc-no-recursion): two levels.
    switch (pick(depth < 2 ? 10 : 7)) {
      case 0:
        return shareable_.emplace_back(nn::Linear(kWidth, kWidth));
      case 1:
        return shareable_.emplace_back(torch::nn::Linear(kWidth, kWidth));
      case 2:
      case 3:
        return shareable_.empty() ? nn::AnyLayer(nn::Tanh()) : shareable_[pick(shareable_.size())];
      case 4: {
        Hooked<StockBlockImpl> block;
        if (pick(2) == 0) block->layer().reset_head();
        return shareable_.emplace_back(block);
      }
      case 5:
        return over_time<nn::GRU>(
            [] { return nn::GRU(torch::nn::GRUOptions(kWidth, kWidth).num_layers(2)); });
      case 6:
        return over_time<nn::LSTM>([] { return nn::LSTM(kWidth, kWidth); });
      case 7:
        return Hooked<torch::nn::Sequential>(
            torch::nn::Sequential(nn::Linear(kWidth, kWidth), torch::nn::Tanh()));
      default: {
        nn::ModuleList list(nn::Tanh{});
        list->insert(0, layer(depth + 1));
        list->replace_module("1", layer(depth + 1));
        return shareable_.emplace_back(list);
      }
    }
  }

  template <class Layer>
  nn::AnyLayer over_time(std::function<Layer()> make) {  // NOLINT(misc-no-recursion)
    const auto module = std::make_shared<OverTime<Layer>>(std::move(make));
    if (pick(2) == 0) module->after->push_back(layer(/*depth=*/2));
    return shareable_.emplace_back(module);
  }

  void parametrize_some(Hookable& module, Hookable* root, const std::string& path) {
    std::vector<std::string> names = module.named_parameters(/*recurse=*/false).keys();
    std::ranges::shuffle(names, random_);
    for (const std::string& name : names) {
      if (pick(3) != 0) continue;
      Hookable& from = root != nullptr ? *root : module;
      const std::string key = root != nullptr ? c10::str(path, '.', name) : name;
      pick(2) == 0 ? weight_norm(from, key) : spectral_norm(from, key);
      if (pick(3) == 0) drop_connect(from, key, 0.5);
      if (pick(4) == 0) remove_parametrizations(from, key);
    }
  }

  std::mt19937 random_;
  std::vector<nn::AnyLayer> shareable_;
};

// All that must stay the same.
struct Behaviour {
  Behaviour(nn::Sequential model, const Tensor& x)
      : output(model(x)), parameters(model->named_parameters().keys()) {
    model->zero_grad();
    output.square().sum().backward();
    for (const Tensor& parameter : model->parameters())
      gradients.push_back(parameter.grad().clone());
    model->zero_grad();
    std::map<const torch::nn::Module*, std::string> first_paths;
    for (const auto& item : model->named_modules()) {
      std::string& line = modules.emplace_back(
          item.key() + " is " + first_paths.emplace(item->get(), item.key()).first->second);
      const auto* const module = (*item)->as<Hookable>();
      for (const HookInfo& hook : module != nullptr ? module->hooks() : std::vector<HookInfo>()) {
        line += hook.options.prepend ? ", a prepended hook" : ", a hook";
      }
    }
  }

  void expect_equal(const Behaviour& other) const {
    EXPECT_EQ(parameters, other.parameters);
    EXPECT_EQ(modules, other.modules);
    EXPECT_TRUE(output.equal(other.output));
    EXPECT_TRUE(std::ranges::equal(gradients, other.gradients, &Tensor::equal));
  }

  Tensor output;
  std::vector<std::string> parameters, modules;
  std::vector<Tensor> gradients;
};

class Journey {
 public:
  static constexpr std::array kOperations{"clone",  "to",           "file",       "archive",
                                          "reload", "partial load", "child edit", "substitute"};

  explicit Journey(uint32_t seed) : seed_(seed), drawer_(seed), model_(drawer_.bare_model()) {
    drawer_.decorate(model_);
    expected_.emplace(model_, x_);
  }

  void step() {
    const std::string operation = kOperations.at(drawer_.pick(kOperations.size()));
    SCOPED_TRACE(operation);
    const nn::Sequential before = model_;
    if (operation == "clone") model_ = clone(*model_);
    if (operation == "to") model_->to(torch::kDouble), model_->to(torch::kFloat);
    if (operation == "file" || operation == "archive")
      transfer(Drawer(seed_).bare_model(), operation == "file");
    if (operation == "reload") transfer(model_, drawer_.pick(2) == 0);
    if (operation == "partial load") load_the_front();
    if (operation == "child edit") replace_and_put_back();
    if (operation == "substitute") substitute();
    if (before.get() != model_.get()) {
      for (const Tensor& parameter : before->parameters()) parameter.detach().fill_(NAN);
    }
    expected_->expect_equal(Behaviour(model_, x_));
  }

 private:
  void transfer(nn::Sequential target, bool own_file) {
    if (own_file) {
      save(*model_, folder_ / "model");
      load(*target, folder_ / "model");
    } else {
      std::stringstream archive;
      torch::save(model_, archive);
      torch::load(target, archive);
    }
    model_ = target;
  }

  void replace_and_put_back() {
    const size_t index = drawer_.pick(model_->size());
    const nn::AnyLayer layer = model_[index];
    model_->replace_module(std::to_string(index), nn::Identity());
    model_->replace_module(std::to_string(index), layer);
  }

  void load_the_front() {
    const nn::Sequential front;
    for (size_t i = 0, count = 1 + drawer_.pick(4); i < count; ++i)
      front.ptr()->push_back(model_[i]);
    save(*front, folder_ / "front");
    for (const Tensor& parameter : front->parameters()) parameter.detach().zero_();
    load(*model_, folder_ / "front", {.strict = false});
  }

  // A layer is compiled to its result. That must stand exactly until something changes.
  void substitute() {
    auto* const module = model_[drawer_.pick(model_->size())]->as<Module<Tensor(const Tensor&)>>();
    if (module == nullptr || module->has_hooks() || module->parameters().empty()) return;
    const torch::NoGradGuard no_grad;
    Tensor result = module->forward(x_);
    const Substitution installed =
        module->substitute([&](const Tensor&) { return result; }, {.inference_only = true});
    const bool hooks_inside = std::ranges::any_of(module->modules(), [](const auto& inner) {
      return inner->template as<Hookable>() != nullptr &&
             inner->template as<Hookable>()->has_hooks();
    });
    module->forward(x_);
    EXPECT_EQ(module->forward(x_).is_same(result), !hooks_inside) << installed.reason();
    const auto inner = module->modules()[drawer_.pick(module->modules().size())];
    const size_t change = drawer_.pick(3);
    if (change == 0) module->parameters().back().mul_(1);
    if (change == 1) load_state_dict(*inner, state_dict(*inner));
    if (change == 2) module->to(torch::kFloat);
    EXPECT_FALSE(module->forward(x_).is_same(result)) << change;
  }

  uint32_t seed_;
  Drawer drawer_;
  nn::Sequential model_;
  Tensor x_ = torch::randn({3, 2, kWidth});
  std::optional<Behaviour> expected_;
  ScratchFolder folder_;
};

TEST(RandomModels, OutputsGradientsParameterOrderAndHooksSurviveEveryOperation) {
  for (int seed = 0; seed < 20 * effort(); ++seed) {
    SCOPED_TRACE(seed);
    torch::manual_seed(seed);
    Journey journey(seed);
    for (int step = 0; step < 8; ++step) {
      journey.step();
      ASSERT_FALSE(HasFailure()) << "step " << step;
    }
  }
}

}  // namespace
}  // namespace tenter::testing
