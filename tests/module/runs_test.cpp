// One file for a training run.
#include <sys/wait.h>
#include <tenter/checkpoint.h>
#include <tenter/nn.h>
#include <tenter/parametrize.h>
#include <torch/torch.h>

#include <csignal>
#include <random>
#include <thread>

#include "tests/lifetime/effort.h"
#include "tests/module/python_files.h"
#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/saved_hooks.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

namespace optim = torch::optim;
using torch::Tensor;
using MakeOptimizer =
    std::function<std::unique_ptr<optim::Optimizer>(std::vector<Tensor>, bool as_saved)>;

template <class Optimizer, class Options>
MakeOptimizer maker(const Options& options) {
  return [options](std::vector<Tensor> parameters, bool as_saved) {
    return std::make_unique<Optimizer>(std::move(parameters), as_saved ? options : Options(1));
  };
}

bool equal_tensors(const torch::nn::Module& first, const torch::nn::Module& second) {
  return std::ranges::equal(
      state_dict(first), state_dict(second),
      [](const auto& a, const auto& b) { return a.first == b.first && a.second.equal(b.second); });
}

class Runs : public ::testing::Test {
 protected:
  static nn::Sequential build() {
    nn::Linear shared(4, 4);
    nn::Sequential model(nn::Linear(3, 4), nn::BatchNorm1d(4), shared, nn::Dropout(0.1), shared,
                         nn::Linear(4, 1));
    return model;
  }
  static void train(nn::Sequential& model, optim::Optimizer& optimizer) {
    for (int i = 0; i < 3; ++i) {
      const Tensor x = torch::randn({8, 3});
      optimizer.step([&] {
        optimizer.zero_grad();
        const Tensor loss = model(x).sub(1).square().mean();
        loss.backward();
        return loss;
      });
    }
  }

  Warnings about_the_shared_parameters;
  ScratchFolder folder;
  std::filesystem::path path = folder / "run.safetensors";
};

TEST_F(Runs, WithEachOptimizerAResumedRunEqualsAnUnbrokenOneBitForBit) {
  for (const MakeOptimizer& make :
       {maker<optim::SGD>(optim::SGDOptions(0.01).momentum(0.9).nesterov(true).weight_decay(0.1)),
        maker<optim::SGD>(optim::SGDOptions(0.01)),
        maker<optim::Adam>(optim::AdamOptions(0.01).betas({0.8, 0.9}).amsgrad(true)),
        maker<optim::AdamW>(optim::AdamWOptions(0.01).weight_decay(0.3).eps(1e-3)),
        maker<optim::Adagrad>(
            optim::AdagradOptions(0.01).lr_decay(0.1).initial_accumulator_value(1)),
        maker<optim::RMSprop>(optim::RMSpropOptions(0.01).momentum(0.5).centered(true).alpha(0.9)),
        maker<optim::LBFGS>(optim::LBFGSOptions(0.01).max_iter(3).history_size(4)),
        maker<optim::LBFGS>(optim::LBFGSOptions(0.1).max_iter(2).line_search_fn("strong_wolfe"))}) {
    torch::manual_seed(0);
    nn::Sequential model = build();
    weight_norm(*model, "0.weight");
    spectral_norm(*model, "5.weight");
    find(*model, "1").register_forward_hook(Gain{model->parameters()[0]});
    const auto optimizer = make(model->parameters(), true);
    SCOPED_TRACE(c10::demangle(typeid(optimizer->defaults()).name()));
    train(model, *optimizer);
    save(*model, path, {.optimizer = optimizer.get()});
    train(model, *optimizer);

    // Made before the load adds a parameter, in another order and with other options.
    nn::Sequential resumed = build();
    std::vector<Tensor> parameters = resumed->parameters();
    std::ranges::reverse(parameters);
    const auto next = make(parameters, false);
    load(*resumed, path, {.optimizer = next.get()});
    train(resumed, *next);
    EXPECT_TRUE(equal_tensors(*resumed, *model));
  }
}

TEST_F(Runs, GroupsKeepTheirOptionsAndAHooksOwnTensorItsState) {
  const auto start = [](Scaler& module, const Tensor& own) {
    module->register_forward_hook(Gain{own});
    return optim::Adam(
        {optim::OptimizerParamGroup(module->parameters()), optim::OptimizerParamGroup({own})}, 0.1);
  };
  const auto step = [](Scaler& module, optim::Adam& adam) {
    adam.zero_grad();
    module(torch::ones({})).square().backward();
    adam.step();
  };
  Scaler module;
  optim::Adam adam = start(module, leaf(3));
  adam.param_groups()[1].options().set_lr(0.5);
  step(module, adam);
  save(*module, path, {.optimizer = &adam});
  step(module, adam);

  Scaler resumed;
  optim::Adam next = start(resumed, leaf(0));
  load(*resumed, path, {.optimizer = &next});
  step(resumed, next);
  EXPECT_EQ(number(resumed(leaf(1))), number(module(leaf(1))));
}

TEST_F(Runs, ValuesComeBackAndTheGeneratorOnlyWithAnOptimizer) {
  nn::Sequential model = build();
  optim::SGD sgd(model->parameters(), 0.1);
  HookState values;
  values.set("epoch", 7);
  values.set("format", "mine");
  values.set("losses", torch::tensor({0.5, 0.25}));
  save(*model, path, {.optimizer = &sgd, .values = values});
  const Tensor next = torch::rand(4);
  const Checkpoint checkpoint = read_checkpoint(path);
  EXPECT_EQ(checkpoint.values().get<int>("epoch"), 7);
  EXPECT_EQ(checkpoint.values().get<std::string>("format"), "mine");
  EXPECT_TRUE(checkpoint.values().get<Tensor>("losses").equal(torch::tensor({0.5, 0.25})));
  EXPECT_EQ(checkpoint.tensors().size(), state_dict(*model).size());

  EXPECT_EQ(load(*model, path).values.get<int>("epoch"), 7);
  EXPECT_FALSE(torch::rand(4).equal(next));
  load(*model, path, {.optimizer = &sgd});
  EXPECT_TRUE(torch::rand(4).equal(next));
}

TEST_F(Runs, AnOptimizerThatDoesNotFitIsNamedAndNothingChanges) {
  nn::Sequential saved = build();
  optim::Adam adam(saved->parameters());
  train(saved, adam);
  save(*saved, path, {.optimizer = &adam});
  save(*saved, folder / "model");
  nn::Sequential model = build();
  const auto before = model->clone();
  optim::SGD sgd(model->parameters(), 0.1);
  optim::Adam head(find(*model, "5").parameters());
  EXPECT_THAT([&] { load(*model, path, {.optimizer = &sgd}); }, fails_with("SGD", "\"Adam\""));
  EXPECT_THAT([&] { load(*model, path, {.optimizer = &head}); },
              fails_with("\"0.weight\"", "strict"));
  EXPECT_THAT([&] { load(*model, folder / "model", {.optimizer = &sgd}); },
              fails_with("there is none"));
  EXPECT_THAT([&] { save(*saved, path, {.optimizer = &sgd}); }, fails_with("neither the model's"));
  EXPECT_TRUE(equal_tensors(*model, *before) && head.state().empty());

  EXPECT_THAT(load(*model, path, {.strict = false, .optimizer = &head}).unexpected_keys,
              ::testing::Contains("optimizer.0.weight"));
  EXPECT_EQ(head.state().size(), 2);
}

// TENTER_TEST_EFFORT=25 makes it 1,000.
TEST_F(Runs, KillsLoseNothingAndLeaveNothing) {
  struct Run {
    Run() { torch::manual_seed(0), model->reset_parameters(); }
    // Without autograd, whose threads a fork would not have.
    void step() {
      for (const Tensor& parameter : model->parameters())
        parameter.mutable_grad() = parameter.detach() + torch::randn_like(parameter);
      adam.step();
    }
    nn::Linear model{20, 20};
    optim::Adam adam{model->parameters()};
  };
  const auto resume = [&](Run& run) {
    return load(*run.model, path, {.optimizer = &run.adam}).values.get<int>("steps");
  };
  const auto keep = [&](Run& run, int steps) {
    HookState values;
    values.set("steps", steps);
    save(*run.model, path, {.optimizer = &run.adam, .values = values});
  };
  Run run;
  keep(run, 0);
  std::mt19937 random(effort());
  int steps = 0;
  for (int kills = 0; kills < 40 * effort(); ++kills) {
    std::array<int, 2> saved{};
    ASSERT_EQ(pipe(saved.data()), 0);
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      [&]() noexcept {  // NOLINT(bugprone-exception-escape): an error must end the child.
        for (int done = resume(run);; run.step(), keep(run, ++done)) {
          if (write(saved[1], &done, sizeof done) < 0) std::abort();
        }
      }();
    }
    close(saved[1]);
    int confirmed = 0;
    // The first round is timed, and the kill comes at a random point of the next.
    EXPECT_EQ(read(saved[0], &confirmed, sizeof confirmed), sizeof confirmed);
    const auto start = std::chrono::steady_clock::now();
    EXPECT_EQ(read(saved[0], &confirmed, sizeof confirmed), sizeof confirmed);
    std::this_thread::sleep_for((std::chrono::steady_clock::now() - start) * (random() % 100) /
                                100);
    kill(child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    while (read(saved[0], &confirmed, sizeof confirmed) > 0) {
    }
    close(saved[0]);
    steps = resume(run);
    ASSERT_GE(steps, confirmed);
    ASSERT_LE(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 2);
  }
  keep(run, steps);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  Run unbroken;
  for (int i = 0; i < steps; ++i) unbroken.step();
  EXPECT_TRUE(equal_tensors(*run.model, *unbroken.model));
  EXPECT_GE(steps, 40 * effort());
}

// As in write_checkpoints.py, but its layers are registered in the other order.
struct Port : torch::nn::Module {
  Tensor forward(const Tensor& x) { return second(first(x).tanh()); }
  nn::Linear second = register_module("second", nn::Linear(3, 3));
  nn::Linear first = register_module("first", nn::Linear(3, 3));
};

TEST(PythonRuns, TheNextStepIsPythons) {
  const std::map<std::string, MakeOptimizer> makers{
      {"adam", maker<optim::Adam>(optim::AdamOptions())},
      {"named", maker<optim::Adam>(optim::AdamOptions())},
      {"lightning", maker<optim::Adam>(optim::AdamOptions())},
      {"adamw", maker<optim::AdamW>(optim::AdamWOptions())},
      {"sgd", maker<optim::SGD>(optim::SGDOptions(1))},
      {"rmsprop", maker<optim::RMSprop>(optim::RMSpropOptions())}};
  for (const auto& [name, make] : makers) {
    Port model;
    const auto optimizer = make(model.parameters(), false);
    load(model, python_file("resume." + name + ".pt"), {.optimizer = optimizer.get()});
    model.forward(torch::ones(3)).square().sum().backward();
    optimizer->step();
    for (const auto& [key, value] :
         read_checkpoint(python_file("after." + name + ".pt")).tensors()) {
      EXPECT_TRUE(state_dict(model).at(key).allclose(value, 1e-5, 1e-6)) << name << ' ' << key;
    }
  }
}

TEST(PythonRuns, GroupsGoByPositionAndAnotherOptimizerIsRefused) {
  Port model;
  optim::SGD groups({optim::OptimizerParamGroup(model.second->parameters()),
                     optim::OptimizerParamGroup(model.first->parameters())},
                    1);
  load(model, python_file("resume.groups.pt"), {.optimizer = &groups});
  EXPECT_EQ(groups.param_groups()[1].options().get_lr(), 0.25);
  EXPECT_EQ(groups.state().size(), 4);

  optim::Adam adam(model.parameters());
  const auto loading = [&](const char* name, const std::optional<std::string>& key = {}) {
    return [&, name, key] {
      load(model, python_file(name), {.optimizer = &adam, .optimizer_key = key});
    };
  };
  EXPECT_THAT(loading("resume.sgd.pt"), fails_with("does not fit Adam", "lacks"));
  EXPECT_THAT(loading("resume.adamw.pt"), fails_with("that of AdamW"));
  EXPECT_THAT(loading("resume.groups.pt"), fails_with("2 groups"));
  EXPECT_THAT(loading("resume.two.pt"), fails_with("{\"one\", \"other\"}", "optimizer_key"));
  loading("resume.two.pt", "other")();
  EXPECT_EQ(adam.state().size(), 4);
}

}  // namespace
}  // namespace tenter::testing
