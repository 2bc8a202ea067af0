// Traced hooks against the same hooks without the option.
#include <torch/torch.h>

#include <thread>

#include "tests/support/custom_functions.h"
#include "tests/support/expect.h"
#include "tests/support/hookable_gru.h"
#include "tests/support/saved_hooks.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/varied_calls.h"

namespace tenter::testing {
namespace {

using ::testing::HasSubstr;
using torch::Tensor;

// For each defined tensor of the list.
template <class AnyCall>
auto mapping(Call::Tensors AnyCall::* list, const std::function<Tensor(const Tensor&)>& function) {
  return [=](AnyCall& call) {
    for (Tensor& tensor : call.*list) {
      if (tensor.defined()) tensor = function(tensor);
    }
  };
}

class TracedHooks : public ::testing::Test {
 protected:
  using Install = std::function<void(HookOptions)>;
  static constexpr int64_t kHidden = 4;

  TracedHooks() { rnn->to(torch::kDouble); }
  ~TracedHooks() override { remove_all_global_hooks(); }

  static Tensor leaf(at::IntArrayRef sizes) {
    return torch::randn(sizes, torch::kDouble).requires_grad_();
  }

  void remove_hooks() {
    remove_all_global_hooks();
    for (const auto& module : rnn->modules()) module->as<Hookable>()->remove_all_hooks();
  }

  void expect_equal(const Install& install, Fusion fusion = Fusion::kRequired,
                    unsigned calls = 24) {
    for (unsigned seed = 0; seed < calls; ++seed) {
      const VariedCall call(rnn, seed);
      const auto run = [&](bool traced) {
        rnn->options.fusion = traced ? fusion : Fusion::kAuto;
        install({.traced = traced});
        auto all = call.run(rnn, {vector, down, up});
        remove_hooks();
        return all;
      };
      ASSERT_TRUE(all_close(run(/*traced=*/true), run(/*traced=*/false))) << "seed " << seed;
    }
  }

  template <class... Parts>
  void expect_stepwise(const Install& install, const Parts&... parts) {
    install({.traced = true});
    rnn->options.fusion = Fusion::kAuto;
    EXPECT_THAT(rnn->explain(x).reason, ::testing::AllOf(HasSubstr(parts)...));
    remove_hooks();
    expect_equal(install, Fusion::kAuto, /*calls=*/4);
  }

  template <class Body>
  void use_cell(const Body& body) {
    struct Other : HookableGru {
      explicit Other(Body body) : HookableGru(VariedCall::kFeatures, kHidden), body(body) {}
      Step step(const Tensor& x, const State& state) override {
        const Tensor h = body(*this, (ih(x) + hh(state[0])).narrow(1, 0, kHidden) * 1);
        return {h, {h}};
      }
      Body body;
    };
    const auto other = std::make_shared<Other>(body);
    cell = other;
    rnn = Recurrent(other);
    rnn->to(torch::kDouble);
  }

  Warnings warnings;
  std::shared_ptr<HookableGru> cell = std::make_shared<HookableGru>(VariedCall::kFeatures, kHidden);
  Recurrent rnn{cell, {.fusion = Fusion::kRequired}};
  Tensor x = leaf({5, 2, VariedCall::kFeatures});
  Tensor vector = leaf({kHidden});
  Tensor down = leaf({kHidden, 2});
  Tensor up = leaf({2, 3 * kHidden});
};

TEST_F(TracedHooks, ForwardOnesFuseAndTheirTensorsGetGradients) {
  expect_equal([&](HookOptions options) {
    cell->next->register_forward_hook(
        [&](Call& call) { call.outputs[0] = call.outputs[0] + vector; }, options);
    cell->hh->register_forward_hook(
        [&](Call& call) { call.outputs[0] += call.inputs[0].mm(down).mm(up); }, options);
    cell->gate->register_forward_pre_hook(mapping(&Call::inputs, torch::square), options);
    cell->register_forward_pre_hook([](Call& call) { call.inputs[1] = call.inputs[1].flip(1); },
                                    options);
    cell->register_forward_hook([](Call& call) { call.outputs[1] = call.outputs[1] / 2; }, options);
  });
}

TEST_F(TracedHooks, BackwardOnesFuseLinearOrNot) {
  const auto clip = [](const Tensor& g) { return g.clamp(-0.05, 0.05); };
  const auto shift = [&](const Tensor& g) { return (g + 0.1) * vector.mean(); };
  const auto normalise = [](const Tensor& g) { return g / g.square().sum(1, true).sqrt(); };
  for (const auto& function :
       std::vector<std::function<Tensor(const Tensor&)>>{clip, shift, normalise}) {
    for (const char* path : {"cell", "cell.gate", "cell.hh"}) {
      SCOPED_TRACE(path);
      expect_equal([&](HookOptions options) {
        find(*rnn, path)
            .register_full_backward_pre_hook(mapping(&BackwardCall::grad_outputs, function),
                                             options);
      });
      expect_equal([&](HookOptions options) {
        find(*rnn, path)
            .register_full_backward_hook(mapping(&BackwardCall::grad_inputs, function), options);
      });
    }
  }
}

// As feedback alignment does.
TEST_F(TracedHooks, AGradientOfTheInputMayComeFromThatOfTheOutput) {
  expect_equal([&](HookOptions options) {
    cell->hh->register_full_backward_pre_hook(mapping(&BackwardCall::grad_outputs, torch::tanh),
                                              options);
    cell->hh->register_full_backward_hook(
        [&](BackwardCall& call) {
          if (call.grad_inputs[0].defined())
            call.grad_inputs[0] = call.grad_outputs[0].mm(down.mm(up).t());
        },
        options);
    cell->gate->register_full_backward_hook([](BackwardCall& call) { call.grad_inputs[0].reset(); },
                                            options);
  });
}

TEST_F(TracedHooks, RunInPythonsOrderWithGlobalOnes) {
  expect_equal([&](HookOptions options) {
    for (int i = 0; i < 3; ++i) {
      options.prepend = i == 1;
      const auto mix = [i](const Tensor& t) { return (t * (i + 2) + 0.1).sin(); };
      const auto on_gate = [&](const auto& hook) {
        return [hook, gate = cell->gate.get()](auto& call) {
          if (&call.module() == gate) hook(call);
        };
      };
      const auto other = [mix](const Tensor& t) { return mix(t) / 2; };
      cell->gate->register_forward_pre_hook(mapping(&Call::inputs, mix), options);
      cell->gate->register_forward_hook(mapping(&Call::outputs, mix), options);
      cell->gate->register_full_backward_pre_hook(mapping(&BackwardCall::grad_outputs, mix),
                                                  options);
      cell->gate->register_full_backward_hook(mapping(&BackwardCall::grad_inputs, mix), options);
      register_module_forward_pre_hook(on_gate(mapping(&Call::inputs, other)), options);
      register_module_forward_hook(on_gate(mapping(&Call::outputs, other)), options);
      register_module_full_backward_pre_hook(on_gate(mapping(&BackwardCall::grad_outputs, other)),
                                             options);
      register_module_full_backward_hook(on_gate(mapping(&BackwardCall::grad_inputs, other)),
                                         options);
    }
  });
}

TEST_F(TracedHooks, MeetInPlaceLayersAndCustomFunctions) {
  nn::ReLU relu(torch::nn::ReLUOptions(/*inplace=*/true));
  use_cell([&](HookableGru& own, const Tensor& z) {
    const Tensor rectified = relu(z);
    return own.next(SurrogateSpike::apply(own.gate(SurrogateSpike::apply(z) + z))) * rectified + z;
  });
  const auto scale = [](const Tensor& g) { return g.tanh() * 3; };
  for (const bool at_inputs : {false, true}) {
    expect_equal([&](HookOptions options) {
      relu->remove_all_hooks();
      for (Hookable* module :
           std::array<Hookable*, 3>{relu.get(), cell->gate.get(), cell->next.get()}) {
        module->register_full_backward_pre_hook(mapping(&BackwardCall::grad_outputs, scale),
                                                options);
        if (at_inputs)
          module->register_full_backward_hook(mapping(&BackwardCall::grad_inputs, scale), options);
      }
    });
  }
}

TEST_F(TracedHooks, WorkInScanAndInTheDropInLayers) {
  nn::GRU gru(torch::nn::GRUOptions(3, kHidden).num_layers(2).bidirectional(true));
  gru->to(torch::kDouble);
  const auto run = [&](HookOptions options) -> Tensors {
    const Fusion fusion = options.traced ? Fusion::kRequired : Fusion::kAuto;
    const auto hook = mapping(&Call::outputs, [&](const Tensor& h) { return h * vector; });
    const ScopedHook first = find(*gru, "l1_reverse.cell").register_forward_hook(hook, options);
    const ScopedHook second = cell->gate->register_forward_hook(hook, options);
    gru->set_fusion(fusion);
    const ScanStep step = [&](const Tensors& state, const Tensors& input) -> Scanned {
      return {{cell->gate(state[0] + input[0].narrow(1, kHidden, kHidden))}, {}};
    };
    const Tensor y = std::get<0>(gru(x));
    const Tensor last = scan(step, {x.new_zeros({2, kHidden})}, {y}, {.fusion = fusion}).state[0];
    return {last, torch::autograd::grad({last.sum()}, {vector})[0]};
  };
  EXPECT_TRUE(all_close(run({.traced = true}), run({})));
}

TEST_F(TracedHooks, OneThatCannotBeFusedRunsStepwiseAndIsNamed) {
  const auto forward = [&](const std::function<Tensor(const Tensor&)>& function) {
    return [function, this](HookOptions options) {
      cell->gate->register_forward_hook(mapping(&Call::outputs, function), options);
    };
  };
  expect_stepwise(forward([](const Tensor& t) { return std::get<0>(t.sort(1)); }),
                  "in a traced forward hook on \"cell.gate\"", "sort");
  expect_stepwise(forward([](const Tensor& t) { return t * *t.contiguous().data_ptr<double>(); }),
                  "in a traced forward hook on \"cell.gate\"", "threw");
  expect_stepwise(
      [&](HookOptions options) {
        register_module_full_backward_pre_hook(
            mapping(&BackwardCall::grad_outputs,
                    [](const Tensor& g) { return g / (1 + g.norm()); }),
            options);
      },
      "in a global traced backward pre-hook on \"cell.ih\"", "batch");

  const auto on_cell = [&](const std::function<void(Call::Tensors&)>& change) {
    return [change, this](HookOptions options) {
      cell->register_full_backward_pre_hook([=](BackwardCall& call) { change(call.grad_outputs); },
                                            options);
    };
  };
  expect_stepwise(on_cell([](Call::Tensors& g) {
                    if (g[0].defined() && g[1].defined()) g[0] = g[0] * g[1];
                  }),
                  "hooks on \"cell\"", "more than itself");
  expect_stepwise(on_cell([](Call::Tensors& g) {
                    if (g[0].defined() && !g[1].defined()) g[0] = g[0] * 2;
                  }),
                  "hooks on \"cell\"", "whether another one is defined");
  expect_stepwise(on_cell([](Call::Tensors& g) {
                    if (g[0].defined() && !g[1].defined()) g[1] = g[0];
                  }),
                  "hooks on \"cell\"", "made up");
}

TEST_F(TracedHooks, AnOrdinaryHookBesideOneRunsOnceAStepOnRealData) {
  cell->gate->register_forward_hook(Gain{vector}, {.always_call = true, .traced = true});
  const Tensor fused = std::get<0>(rnn(x));
  rnn->options.fusion = Fusion::kAuto;
  for (Hookable* module :
       std::array<Hookable*, 3>{cell.get(), cell->gate.get(), cell->next.get()}) {
    int calls = 0;
    const ScopedHook ordinary = module->register_forward_hook(
        [&](Call& call) { calls += call.outputs[0].isfinite().all().item<int>(); },
        {.always_call = true});
    EXPECT_THAT(rnn->explain(x).reason, HasSubstr("has hooks"));
    EXPECT_TRUE(is_close(std::get<0>(rnn(x)), fused));
    EXPECT_EQ(calls, x.size(0));
  }
  EXPECT_TRUE(rnn->explain(x).fused);
  EXPECT_THAT(warnings.messages, ::testing::IsEmpty());
}

struct CountsItsCalls {
  int calls = 0;
  void operator()(Call& /*call*/) { ++calls; }
  void save(HookState& state) const { state.set("calls", calls); }
  void load(const HookState& state) { calls = state.get<int>("calls"); }
};
TENTER_REGISTER_HOOK(CountsItsCalls, "test.CountsItsCalls");

TEST_F(TracedHooks, SideEffectsAreCaughtAsAStepsAre) {
  const auto with = [&](Hookable& module, const Hook& hook, const std::function<void()>& call) {
    return [&module, hook, call] {
      const ScopedHook scoped = module.register_forward_hook(hook, {.traced = true});
      call();
    };
  };
  const auto run = [&] { rnn(x); };
  Tensor kept;
  EXPECT_THAT(with(
                  *cell->gate, [&](Call& call) { kept = call.outputs[0]; }, run),
              fails_with("traced hook", "keeps one of its tensors"));
  EXPECT_THAT(with(*cell->gate, CountsItsCalls(), run),
              fails_with("test.CountsItsCalls", "cell.gate", "changes its own state"));

  HookHandle once;
  once =
      cell->gate->register_forward_hook([&](Call& /*call*/) { once.remove(); }, {.traced = true});
  EXPECT_THAT(run, fails_with("has removed a hook"));

  // A layer's own step is trusted from the start, but a hook in it is not.
  nn::GRU gru(3, kHidden);
  gru->to(torch::kDouble);
  double factor = 1;
  EXPECT_THAT(
      with(
          find(*gru, "l0.cell"), [&](Call& call) { call.outputs[1] = call.outputs[1] * ++factor; },
          [&] { gru(x); }),
      fails_with("traced hook", "does something else"));

  rnn->options.fusion = Fusion::kAuto;
  const Tensor total = torch::zeros({}, torch::kInt);
  with(*cell->gate, [&](Call& /*call*/) { total.add_(1); }, run)();
  EXPECT_EQ(total.item<int>(), x.size(0));

  cell->gate->register_full_backward_hook([&](BackwardCall& call) { kept = call.grad_inputs[0]; },
                                          {.traced = true});
  EXPECT_THAT(run, fails_with("traced hook", "keeps one of its tensors"));
}

TEST_F(TracedHooks, HaveASecondDerivativeOrSayThatTheyHaveNone) {
  const auto second = [&](Fusion fusion) {
    rnn->options.fusion = fusion;
    const Tensor g =
        torch::autograd::grad({std::get<0>(rnn(x)).square().sum()}, {x}, {}, true, true)[0];
    return torch::autograd::grad({g.square().sum()}, {vector, cell->hh->weight});
  };
  cell->next->register_forward_hook(Gain{vector}, {.traced = true});
  cell->gate->register_full_backward_pre_hook(
      mapping(&BackwardCall::grad_outputs, [&](const Tensor& g) { return g * vector; }),
      {.traced = true});
  EXPECT_TRUE(all_close(second(Fusion::kRequired), second(Fusion::kOff)));
  cell->gate->register_full_backward_hook(mapping(&BackwardCall::grad_inputs, torch::neg),
                                          {.traced = true});
  EXPECT_THAT([&] { second(Fusion::kRequired); }, fails_with("traced backward hook", "kOff"));
}

TEST_F(TracedHooks, CountAsHooksForGuardsSealsAndSubstitutes) {
  const Guard guard(*rnn);
  const Substitution compiled = cell->ih->substitute(std::function<Tensor(const Tensor&)>(
      [](const Tensor& input) { return input.new_zeros({input.size(0), 3 * kHidden}); }));
  const Substitution outer = cell->substitute(std::function<Step(const Tensor&, const State&)>(
      [](const Tensor&, const State& state) { return Step{state[0], state}; }));
  int calls = 0;
  cell->gate->register_forward_hook([&](Call& /*call*/) { ++calls; }, {.traced = true});
  EXPECT_TRUE(cell->gate->has_hooks());
  EXPECT_FALSE(guard.valid());
  EXPECT_THAT([&] { const Seal sealed = seal(*rnn); }, fails_with("expected no hooks"));
  const torch::NoGradGuard no_grad;
  cell->forward(x[0], cell->zero_state(2, x.options()));
  EXPECT_EQ(calls, 1);
}

TEST_F(TracedHooks, StayTracedInClonesAndFiles) {
  cell->next->register_forward_hook(Gain{vector.detach()}, {.traced = true});
  const Tensor expected = std::get<0>(rnn(x));
  const auto fresh = [] {
    Recurrent other(std::make_shared<HookableGru>(VariedCall::kFeatures, kHidden),
                    {.fusion = Fusion::kRequired});
    other->to(torch::kDouble);
    return other;
  };
  std::vector copies{fresh(), fresh(),
                     Recurrent(std::dynamic_pointer_cast<RecurrentImpl>(rnn->clone()))};
  const ScratchFolder folder;
  save(*rnn, folder / "own.safetensors");
  load(*copies[0], folder / "own.safetensors");
  torch::save(rnn, folder / "stock.pt");
  torch::load(copies[1], folder / "stock.pt");
  for (Recurrent& copy : copies) {
    EXPECT_TRUE(find(*copy, "cell.next").hooks().at(0).options.traced);
    EXPECT_TRUE(is_close(std::get<0>(copy(x)), expected));
  }
}

TEST_F(TracedHooks, FollowToAndMayReplaceAnArgument) {
  struct Scaled : Module<Tensor(const Tensor&, double)> {
    Tensor compute(const Tensor& input, double factor) override { return input * factor; }
  };
  const auto scaled = std::make_shared<Scaled>();
  use_cell(
      [&](HookableGru& own, const Tensor& z) { return own.next(scaled->forward(z, 1)).tanh(); });
  scaled->register_forward_pre_hook([](Call& call) { call.replace_argument(1, 0.0); },
                                    {.traced = true});
  cell->next->register_forward_hook(Gain{torch::ones({1}, torch::kDouble)}, {.traced = true});
  rnn->to(torch::kFloat);
  rnn->options.fusion = Fusion::kRequired;
  EXPECT_EQ(cell->next->hook<Gain>().held.scalar_type(), torch::kFloat);
  EXPECT_TRUE(std::get<0>(rnn(x.to(torch::kFloat))).eq(0).all().item<bool>());
}

TEST_F(TracedHooks, MayComeAndGoWhileOtherThreadsCall) {
  const Tensor without = std::get<0>(rnn(x.narrow(0, 0, 1)));
  std::atomic<bool> done = false;
  std::thread editor([&] {
    while (!done) {
      const ScopedHook hook =
          cell->next->register_forward_hook(mapping(&Call::outputs, torch::neg), {.traced = true});
      std::this_thread::yield();
    }
  });
  rnn->options.fusion = Fusion::kAuto;
  for (int i = 0; i < 200; ++i)
    EXPECT_TRUE(is_close(std::get<0>(rnn(x)).narrow(0, 0, 1).abs(), without.abs()));
  done = true;
  editor.join();
}

}  // namespace
}  // namespace tenter::testing
