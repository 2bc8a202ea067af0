// What makes a sequence run stepwise, and that the result is then still right.
#include <torch/torch.h>

#include <future>

#include "tests/support/cells.h"
#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr int kSteps = 4;

class Fallback : public ::testing::Test {
 protected:
  Fallback() { torch::manual_seed(4); }

  // The hook runs at each step and not while recording, and removing it restores the fused path.
  void check_hook(Recurrent rnn, const std::function<HookHandle(Hook)>& attach,
                  const Hookable& watched, const std::string& reason) {
    int calls = 0;
    const HookHandle handle =
        attach([&](Call& call) { calls += &call.module() == &watched ? 1 : 0; });
    EXPECT_EQ(c10::str(rnn->explain(x)), "stepwise: " + reason);
    EXPECT_EQ(calls, 0);
    const Tensor hooked = std::get<0>(rnn(x));
    EXPECT_EQ(calls, kSteps);
    handle.remove();
    rnn->options.fusion = Fusion::kRequired;
    EXPECT_EQ(c10::str(rnn->explain(x)), "fused");
    EXPECT_TRUE(is_close(std::get<0>(rnn(x)), hooked));
    EXPECT_EQ(calls, kSteps);
    EXPECT_THAT(warnings.messages, IsEmpty());
  }

  void check_stepwise(std::function<Tensor(Tensor)> f, const std::string& reason) {
    SCOPED_TRACE(reason);
    Recurrent rnn(cell_around(5, std::move(f)));
    const Plan plan = rnn->explain(x);
    EXPECT_FALSE(plan.fused);
    EXPECT_THAT(plan.reason, HasSubstr(reason));
    expect_equals_plain_loop(rnn, x, random_state(rnn->cell(), x));
    EXPECT_THAT(std::exchange(warnings.messages, {}), ElementsAre(HasSubstr(reason)));
  }

  Warnings warnings;
  // As many rows as columns, so that shapes alone cannot tell the axes apart.
  Tensor x = torch::randn({kSteps, 5, 5});
  std::shared_ptr<StarCell> star = std::make_shared<StarCell>(5, 6);
};

TEST_F(Fallback, AHookOnTheCell) {
  check_hook(
      Recurrent(star), [&](const Hook& hook) { return star->register_forward_hook(hook); }, *star,
      "\"cell\" has hooks");
}

TEST_F(Fallback, APreHookOnALayerInside) {
  check_hook(
      Recurrent(star), [&](const Hook& hook) { return star->h_k->register_forward_pre_hook(hook); },
      *star->h_k, "\"cell.h_k\" has hooks");
}

TEST_F(Fallback, AGlobalHook) {
  check_hook(
      Recurrent(star), [](const Hook& hook) { return register_module_forward_hook(hook); },
      *star->x_z, "a global hook is registered");
}

TEST_F(Fallback, AHookOnALayerThatWasAssignedButNeverRegistered) {
  star->x_k = nn::Linear(5, 6);
  check_hook(
      Recurrent(star), [&](const Hook& hook) { return star->x_k->register_forward_hook(hook); },
      *star->x_k, "an unregistered torch::nn::LinearImpl has hooks");
}

TEST_F(Fallback, AHookInAStepThatCatchesEverything) {
  nn::ReLU relu;
  const auto cell = cell_around(5, [&](const Tensor& z) {
    try {
      return relu(z);
    } catch (...) {
      return z;
    }
  });
  cell->register_module("relu", relu);
  check_hook(
      Recurrent(cell), [&](const Hook& hook) { return relu->register_forward_hook(hook); }, *relu,
      "\"cell.relu\" has hooks");
}

TEST_F(Fallback, ACellsHookSeesAndReplacesTheState) {
  star->register_forward_hook([](Call& call) {
    ASSERT_EQ(call.inputs.size(), 2);
    call.outputs[1] = call.inputs[1] + 1;
  });
  EXPECT_TRUE(std::get<1>(Recurrent(star)(x))[0].equal(torch::full({5, 6}, kSteps, torch::kFloat)));
}

TEST_F(Fallback, NotForAHookOnTheSequenceOrOnALayerThatTheStepNeverCalls) {
  Recurrent rnn(star, {.fusion = Fusion::kRequired});
  Log log;
  rnn->register_forward_hook(log.hook("sequence"));
  star->register_module("unused", nn::ReLU())->register_forward_hook(log.hook("unused"));
  rnn(x);
  EXPECT_EQ(log.take(), "sequence");
}

TEST_F(Fallback, OptionsForceItOrForbidIt) {
  Recurrent rnn(star, {.fusion = Fusion::kOff});
  EXPECT_THAT(rnn->explain(x).reason, HasSubstr("Fusion::kOff"));
  const State state = random_state(*star, x);
  EXPECT_TRUE(std::get<0>(rnn(x, state)).equal(std::get<0>(plain_loop(*star, x, state))));
  EXPECT_THAT(warnings.messages, IsEmpty());

  Recurrent strict(cell_around(5, [](const Tensor& z) { return z.lgamma(); }),
                   {.fusion = Fusion::kRequired});
  EXPECT_THAT([&] { strict(x); }, fails_with("kRequired", "aten::lgamma"));
}

TEST_F(Fallback, OperationsWithoutAFusedForm) {
  check_stepwise([](const Tensor& z) { return std::get<0>(z.sort(1)); },
                 "aten::sort has no fused form");
  check_stepwise([](const Tensor& z) { return z - z.mean(0, true); },
                 "aten::mean has no fused form along the batch");
  check_stepwise([](const Tensor& z) { return z.softmax(0); },
                 "aten::softmax has no fused form along the batch");
  check_stepwise([](const Tensor& z) { return z / z.abs().sum(); }, "aten::sum");
  check_stepwise([](const Tensor& z) { return z.t(); }, "across the batch");
  check_stepwise([](const Tensor& z) { return z.mm(z); }, "across the batch");
  check_stepwise([](const Tensor& z) { return torch::eye(5).flip(0).mm(z); }, "along the batch");
  check_stepwise([](const Tensor& z) { return z * z.sum(1); }, "broadcast across the batch");
  check_stepwise([](const Tensor& z) { return torch::cat({z.slice(0, 2), z.slice(0, 0, 2)}); },
                 "aten::slice");
  check_stepwise([](const Tensor& z) { return z.roll(1); }, "aten::roll");
  check_stepwise([](const Tensor& z) { return z.to(torch::kHalf).to(torch::kFloat); },
                 "dtype Half");
}

TEST_F(Fallback, ExplainListsAllThatDoesNotFuseUpToAReadOfData) {
  Recurrent rnn(cell_around(5, [](Tensor z) {
    z = std::get<0>(z.sort(1)).lgamma().lgamma();
    z = z - z.mean(0).digamma();
    return z.i0().sum(1).select(0, 0).item<float>() > 0 ? z.erfinv() : z;
  }));
  const std::string reason = rnn->explain(x).reason;
  EXPECT_THAT(reason,
              ::testing::StartsWith("aten::sort has no fused form; aten::lgamma has no fused form; "
                                    "aten::mean has no fused form along the batch axis; "
                                    "aten::digamma has no fused form; aten::i0 has no fused form"));
  EXPECT_THAT(reason, ::testing::Not(HasSubstr("erfinv")));
}

TEST_F(Fallback, AStepThatReadsItsData) {
  check_stepwise([](const Tensor& z) { return z.select(1, 0).max().item<float>() > 1 ? z : -z; },
                 "aten::max");
  check_stepwise([](const Tensor& z) { return z * *z.data_ptr<float>(); },
                 "threw on tensors without data");
  check_stepwise(
      [](const Tensor& z) {
        return std::async(std::launch::async, [&] { return z.detach().relu(); }).get() + z;
      },
      "threw on tensors without data");
}

TEST_F(Fallback, AGradientHookOnATensor) {
  const auto clip = [](const Tensor& tensor) {
    if (tensor.requires_grad()) {
      tensor.register_hook([](const Tensor& g) { return g.clamp(-0.1, 0.1); });
    }
    return tensor;
  };
  const Tensor weight = torch::randn({5}, torch::requires_grad());
  check_stepwise(clip, "gradient hook");
  check_stepwise([&](const Tensor& z) { return z * clip(weight.exp()); }, "gradient hook");
}

TEST_F(Fallback, WritesThatAutogradDoesNotSee) {
  check_stepwise([](const Tensor& z) { return z.data().clamp_(-0.5, 0.5), z; }, "through data()");
  check_stepwise([](const Tensor& z) { return z.set_data(z.detach().relu()), z; }, "set_data");
  check_stepwise(
      [](const Tensor& z) {
        const torch::NoGradGuard no_grad;
        return z.clamp_(-0.5, 0.5);
      },
      "NoGradGuard");
}

TEST_F(Fallback, AWriteToTheStateReachesIt) {
  const auto body = [](const Tensor& x, const State& state, const LambdaCell::Parameters&) {
    return Step{x, {state[0].add_(1)}};
  };
  Recurrent rnn(std::make_shared<LambdaCell>(std::vector<int64_t>{1},
                                             std::vector<std::vector<int64_t>>{}, body));
  const Tensor count = torch::zeros({5, 1});
  EXPECT_THAT(rnn->explain(x, {count}).reason, HasSubstr("in place to its input or state"));
  rnn(x, {count});
  EXPECT_EQ(count[0].item<int>(), kSteps);
}

TEST_F(Fallback, BuffersAreUpdatedOncePerStep) {
  torch::nn::BatchNorm1d norm(5);
  const Tensor count = torch::zeros({});
  Recurrent(cell_around(5, [&](const Tensor& z) { return norm(z); }))(x);
  Recurrent(cell_around(5, [&](const Tensor& z) { return z * count.data().add_(1); }))(x);
  EXPECT_EQ(norm->num_batches_tracked.item<int>(), kSteps);
  EXPECT_EQ(count.item<int>(), kSteps);
}

TEST_F(Fallback, RandomStepsDrawWhatThePlainLoopDraws) {
  const std::vector<std::function<Tensor(Tensor)>> random_steps{
      [](const Tensor& z) { return z * torch::poisson(z.detach().abs()); },
      [](const Tensor& z) { return z + torch::randn({1}); },
      [](const Tensor& z) { return z + torch::randn({1, 5}); }};
  for (const auto& f : random_steps) {
    Recurrent rnn(cell_around(5, f));
    const State state = random_state(rnn->cell(), x);
    EXPECT_THAT(rnn->explain(x).reason,
                ::testing::ContainsRegex("is random|one for each row|across the batch"));
    torch::manual_seed(9);
    const Tensor y = std::get<0>(rnn(x, state));
    torch::manual_seed(9);
    EXPECT_TRUE(y.equal(std::get<0>(plain_loop(rnn->cell(), x, state))));
  }
}

TEST_F(Fallback, ForwardModeGradients) {
  Recurrent rnn(star);
  const uint64_t level = torch::autograd::forward_ad::enter_dual_level();
  const Tensor dual = torch::_make_dual(x, torch::ones_like(x), 0);
  EXPECT_THAT(rnn->explain(dual).reason, HasSubstr("forward gradient"));
  EXPECT_TRUE(std::get<0>(rnn(dual))._fw_grad(level).defined());
  torch::autograd::forward_ad::exit_dual_level(level);
}

TEST_F(Fallback, OtherDtypes) {
  Recurrent rnn(cell_of([](const Tensor& z, const Tensor& s) {
    return Step{z.to(torch::kFloat).sin().to(z.scalar_type()), {s}};
  }));
  const Tensor bytes = x.to(torch::kFloat8_e5m2);
  EXPECT_THAT(rnn->explain(bytes).reason, HasSubstr("Float8_e5m2"));
  EXPECT_EQ(std::get<0>(rnn(bytes)).scalar_type(), torch::kFloat8_e5m2);
}

TEST_F(Fallback, ACellOfUnknownType) {
  struct Unseen : StarCell {
    using StarCell::StarCell;
  };
  const std::shared_ptr<Cell> cell = std::unique_ptr<Cell>(std::make_unique<Unseen>(5, 6));
  EXPECT_THAT(Recurrent(cell)->explain(x).reason, HasSubstr("the cell's own type"));
}

TEST_F(Fallback, AStepPastTheSizeLimit) {
  const auto chain = [](int length) {
    return cell_around(5, [length](Tensor z) {
      for (int i = 0; i < length; ++i) z = -z;
      return z;
    });
  };
  EXPECT_THAT(Recurrent(chain(10'001))->explain(x).reason, HasSubstr("more than 10000 operations"));
  expect_fused_equals_plain_loop(chain(9'900), x.slice(0, 0, 2));
}

}  // namespace
}  // namespace tenter::testing
