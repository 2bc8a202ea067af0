// Guards, substitutes, seals and the graph cache.
#include <tenter/graph_cache.h>
#include <tenter/guard.h>
#include <tenter/nn.h>
#include <tenter/parametrize.h>
#include <tenter/seal.h>
#include <tenter/state_dict.h>
#include <torch/torch.h>

#include <sstream>

#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using torch::Tensor;

void no_op(Call& /*call*/) {}

// Calls a module that it has not registered.
struct Borrower : Module<Tensor(const Tensor&)> {
  Tensor compute(const Tensor& x) override { return borrowed(x); }
  Scaler borrowed;
};

TEST(Guard, FallsOnEachKindOfChangeAndNamesModuleAndChange) {
  const auto reason_after = [](const std::function<void(nn::Linear&)>& change) {
    nn::Linear fc(2, 2);
    torch::nn::Sequential model(torch::nn::ReLU{}, nn::Sequential(fc));
    const Guard guard(*model);
    EXPECT_TRUE(guard.valid());
    EXPECT_EQ(guard.reason(), "");
    change(fc);
    EXPECT_FALSE(guard.valid());
    return guard.reason();
  };
  const auto is = [](const char* words) {
    return AllOf(HasSubstr("\"1.0\" (torch::nn::LinearImpl)"), HasSubstr(words));
  };
  const auto backward = [](BackwardCall&) {};
  EXPECT_THAT(reason_after([](auto& fc) { fc->register_forward_pre_hook(no_op).remove(); }),
              is("a hook"));
  EXPECT_THAT(reason_after([](auto& fc) { fc->register_forward_hook(no_op); }), is("a hook"));
  EXPECT_THAT(reason_after([&](auto& fc) { fc->register_full_backward_pre_hook(backward); }),
              is("a hook"));
  EXPECT_THAT(reason_after([&](auto& fc) { fc->register_full_backward_hook(backward); }),
              is("a hook"));
  EXPECT_THAT(reason_after([&](auto&) { register_module_full_backward_hook(backward).remove(); }),
              HasSubstr("global hook"));
  EXPECT_THAT(reason_after([](auto& fc) { fc->eval(); }), is("training mode"));
  EXPECT_THAT(reason_after([](auto& fc) { fc->to(torch::kDouble); }), is("to()"));
  EXPECT_THAT(reason_after([](auto& fc) { load_state_dict(*fc, state_dict(*fc)); }), is("loaded"));
  EXPECT_THAT(reason_after([](auto& fc) {
                std::stringstream archive;
                torch::save(fc, archive);
                torch::load(fc, archive);
              }),
              is("loaded"));
  EXPECT_THAT(reason_after([](auto& fc) { fc->register_module("extra", Scaler()); }),
              is("children"));
  EXPECT_THAT(reason_after([](auto& fc) { weight_norm(*fc); }), is("parametrizations"));
}

TEST(Guard, FallsOnEditsOfChildrenAndOnDestruction) {
  ScalerPair pair;
  const Guard replaced(*pair);
  pair->replace_module("first", Scaler());
  const Guard dropped(*pair);
  pair->unregister_module("first");
  EXPECT_FALSE(replaced.valid() || dropped.valid());
  const Guard destroyed(*pair);
  pair = nullptr;
  EXPECT_THAT(destroyed.reason(), HasSubstr("destroyed"));

  nn::Sequential list;
  const Guard pushed(*list);
  list->push_back(Scaler());
  EXPECT_FALSE(pushed.valid());
}

TEST(Guard, FallsWhenTrainChangesOnlyAStockChild) {
  nn::Sequential model(torch::nn::Dropout{});
  model[0]->eval();
  const Guard guard(*model);
  model->train();
  EXPECT_FALSE(guard.valid());
}

TEST(Guard, StaysUpThroughTrainingAndChangesElsewhere) {
  ScalerPair pair;
  ScalerPair other;
  Guard guard(*pair);
  torch::optim::SGD optimizer(pair->parameters(), 0.1);
  pair(leaf(1)).backward();
  optimizer.step();
  pair->train();
  const ScopedHook observer = pair->register_observer({});
  pair->register_state_dict_pre_hook([](StateDictCall&) {});
  state_dict(*pair);
  pair->clone();
  other->register_forward_hook(no_op);
  other->eval();
  other = nullptr;
  EXPECT_TRUE(guard.verify()) << guard.reason();
}

TEST(Guard, IsNeverValidOnAHookedModel) {
  ScalerPair pair;
  const HookHandle handle = pair->second->register_forward_hook(no_op);
  const Guard guard(*pair);
  handle.remove();
  EXPECT_FALSE(guard.valid());
  EXPECT_THAT(guard.reason(), HasSubstr("\"second\""));
  EXPECT_TRUE(Guard(*pair).valid());
}

TEST(Guard, AnExampleFindsModulesThatAreNotRegistered) {
  Borrower model;
  const Guard blind(model);
  const Guard guard(model, {.example = [&] { Doubler()(model.forward(leaf(1))); }});
  EXPECT_TRUE(guard.valid()) << guard.reason();
  EXPECT_TRUE(model.call_is_plain());
  model.borrowed->register_forward_hook(no_op);
  EXPECT_TRUE(blind.valid());
  EXPECT_THAT(guard.reason(), HasSubstr("an unregistered"));
}

TEST(Guard, AChangeDuringTheExampleIsNotLost) {
  ScalerPair pair;
  EXPECT_FALSE(Guard(*pair, {.example = [&] {
                 pair->first->register_forward_hook(no_op).remove();
               }}).valid());
}

TEST(Guard, FallsBeforeTheChangeCanBeSeen) {
  struct Witness : torch::nn::Module {
    void train(bool /*on*/) override { valid_then = guard->valid(); }
    const Guard* guard = nullptr;
    bool valid_then = true;
  };
  Scaler module;
  const auto witness = module->register_module("witness", std::make_shared<Witness>());
  const Guard guard(*module);
  witness->guard = &guard;
  module->eval();
  EXPECT_FALSE(witness->valid_then);
}

TEST(Guard, TheCallbackRunsOnceAndMayEditHooksAndGuards) {
  ScalerPair pair;
  int falls = 0;
  std::optional<Guard> guard;
  guard.emplace(*pair, GuardOptions{.on_fall = [&] {
    ++falls;
    pair->first->remove_all_hooks();
    guard.emplace(*pair);
  }});
  pair->first->register_forward_hook(no_op);
  EXPECT_TRUE(guard->valid());
  pair->eval();
  EXPECT_EQ(falls, 1);
}

TEST(Guard, FollowsAMove) {
  Scaler module;
  Guard first(*module);
  const Guard second = std::move(first);
  EXPECT_TRUE(second.valid());
  module->eval();
  EXPECT_FALSE(second.valid());
}

TEST(Guard, VerifyFindsWhatNoModuleCanAnnounce) {
  const auto found = [](auto& model, const std::function<void()>& edit) {
    Guard guard(*model);
    edit();
    EXPECT_TRUE(guard.valid());
    EXPECT_FALSE(guard.verify());
    EXPECT_FALSE(guard.valid());
    return guard.reason();
  };
  ScalerPair pair;
  EXPECT_THAT(found(pair, [&] { pair->second = Scaler(); }), HasSubstr("assigned"));
  torch::nn::Sequential stock(torch::nn::Linear(2, 2));
  EXPECT_THAT(found(stock, [&] { stock->push_back(Scaler()); }), HasSubstr("other children"));
  EXPECT_THAT(found(stock, [&] { stock[0]->eval(); }), HasSubstr("mode"));
  EXPECT_THAT(found(stock, [&] { stock[0]->to(torch::kDouble); }), HasSubstr("other parameters"));
  nn::Dropout dropout;
  EXPECT_THAT(found(dropout, [&] { dropout->options.p(0.1); }), HasSubstr("assigned"));
}

TEST(Guard, WatchesATreeTenThousandDeep) {
  std::vector<std::shared_ptr<DoublerImpl>> chain{std::make_shared<DoublerImpl>()};
  while (chain.size() < 10'000) {
    chain.push_back(chain.back()->register_module("next", std::make_shared<DoublerImpl>()));
  }
  Guard guard(*chain.front());
  EXPECT_TRUE(guard.verify());
  chain.back()->register_forward_hook(no_op);
  EXPECT_THAT(guard.reason(), HasSubstr("next.next"));
  // From the top, since LibTorch's destructors recurse.
  for (auto& link : chain) link.reset();
}

class Substitutes : public ::testing::Test {
 protected:
  Substitution install(SubstituteOptions options = {}) {
    return find(*outer, "0")
        .substitute(
            [this, first = pair->first->weight, second = pair->second->weight](const Tensor& x) {
              log.add("compiled");
              return x * first * second;
            },
            options);
  }
  // What ran in one call.
  std::string call() {
    outer->forward(torch::ones(1));
    return log.take();
  }

  Log log;
  ScalerPair pair;
  torch::nn::Sequential outer{pair};
};

TEST_F(Substitutes, UnlikePythonAHookAddedAfterCompilingRunsAndThenTheCompiledBodyIsBack) {
  Substitution installed = install();
  EXPECT_EQ(call(), "compiled");
  for (const bool global : {false, true}) {
    const Hook hook = [&](Call& c) {
      if (&c.module() == pair->second.get()) log.add("hook");
    };
    const HookHandle handle =
        global ? register_module_forward_hook(hook) : pair->second->register_forward_hook(hook);
    EXPECT_EQ(call(), "hook");
    EXPECT_EQ(call(), "hook");
    EXPECT_THAT(installed.reason(), HasSubstr(global ? "global" : "\"second\""));
    handle.remove();
    EXPECT_EQ(call(), "compiled");
  }
  installed.remove();
  EXPECT_EQ(call(), "");
  EXPECT_TRUE(pair->call_is_plain());
}

TEST_F(Substitutes, TheModulesOwnHooksRunAroundTheCompiledBody) {
  const Substitution installed = install();
  pair->register_forward_pre_hook(log.hook("pre"));
  pair->register_forward_hook(log.hook("post"));
  EXPECT_EQ(call(), "pre compiled post");
}

TEST_F(Substitutes, AHookOnAnAssignedMemberRunsWhicheverCameFirst) {
  for (const bool hook_first : {false, true}) {
    const Scaler registered = pair->first;
    const Substitution installed = install();
    Scaler other;
    if (hook_first) other->register_forward_hook(log.hook("other"));
    call();
    EXPECT_EQ(call(), "compiled");
    pair->first = other;
    if (!hook_first) other->register_forward_hook(log.hook("other"));
    EXPECT_EQ(call(), "other");
    EXPECT_EQ(call(), "other");
    pair->first = registered;
  }
}

TEST_F(Substitutes, AHookOnAnUnregisteredModuleRuns) {
  const auto held = std::make_shared<Borrower>();
  Borrower& model = *held;
  const Substitution installed = model.substitute([&](const auto& x) {
    log.add("compiled");
    return x * model.borrowed->weight;
  });
  const HookHandle handle = model.borrowed->register_forward_hook(log.hook("hook"));
  model.forward(leaf(1));
  model.forward(leaf(1));
  handle.remove();
  model.forward(leaf(1));
  EXPECT_EQ(log.take(), "hook hook compiled");
}

TEST_F(Substitutes, AHookElsewhereCostsOneCallOfTheOriginal) {
  const Substitution installed = install();
  Scaler elsewhere;
  elsewhere->register_forward_hook(no_op);
  EXPECT_EQ(call(), "");
  EXPECT_EQ(call(), "compiled");
}

TEST_F(Substitutes, AModeComesBackButAConversionIsForGood) {
  const Substitution installed = install();
  outer->eval();
  EXPECT_EQ(call(), "");
  outer->train();
  EXPECT_EQ(call(), "compiled");
  pair->first->to(torch::kFloat);
  EXPECT_EQ(call(), "");
  EXPECT_THAT(installed.reason(), HasSubstr("to()"));
}

TEST_F(Substitutes, OneWithoutABackwardPassWaitsForInference) {
  const Substitution installed = install({.inference_only = true});
  EXPECT_EQ(call(), "");
  const torch::NoGradGuard no_grad;
  EXPECT_EQ(call(), "compiled");
}

TEST_F(Substitutes, ACloneHasNoneAndAWrongSignatureIsRefused) {
  const Substitution installed = install();
  EXPECT_TRUE(clone_of(*pair)->call_is_plain());
  EXPECT_THAT([&] { (void)find(*outer, "0").substitute([](const Tensor& x, int) { return x; }); },
              fails_with("PairImpl", "int"));
}

TEST(Seal, RefusesHooksAndNamesTheModuleUntilTheLastSealEnds) {
  ScalerPair pair;
  const Guard guard(*pair);
  Seal outer = seal(pair);
  Seal inner = seal(pair->first);
  EXPECT_THAT([&] { pair->second->register_forward_hook(no_op); },
              fails_with("\"second\"", "sealed"));
  EXPECT_THAT([&] { register_module_forward_hook(no_op); }, fails_with("global hook", "PairImpl"));
  EXPECT_THAT([&] { pair->replace_module("first", Scaler()); }, fails_with("children", "sealed"));
  EXPECT_FALSE(pair->second->call_is_hooked());
  EXPECT_TRUE(guard.valid());
  outer = {};
  pair->second->register_forward_hook(no_op);
  EXPECT_THAT([&] { pair->first->register_forward_hook(no_op); }, fails_with("sealed"));
  inner = {};
  pair->first->register_forward_hook(no_op);
}

TEST(Seal, RefusesAHookedModelAndLeavesNothingSealed) {
  ScalerPair pair;
  {
    const ScopedHook hook = pair->second->register_forward_hook(no_op);
    EXPECT_THAT([&] { (void)seal(pair); }, fails_with("\"second\"", "Remove them"));
  }
  const ScopedHook global = register_module_forward_hook(no_op);
  EXPECT_THAT([&] { (void)seal(pair); }, fails_with("global"));
  EXPECT_FALSE(pair->is_sealed() || pair->first->is_sealed());
}

TEST(Seal, AnExampleFindsModulesThatAreNotRegistered) {
  Borrower model;
  const Seal sealed = seal(model, [&] { model.forward(leaf(1)); });
  EXPECT_THAT([&] { model.borrowed->register_forward_hook(no_op); }, fails_with("unregistered"));
}

// With a recorder that, like a CUDA graph, repeats the arithmetic on fixed memory and calls no
// module.
class GraphCaches : public ::testing::Test {
 protected:
  GraphCache make(GraphCacheOptions options = {}) {
    const auto run = [this](at::TensorList inputs) {
      log.add("run");
      return std::vector{pair(inputs[0])};
    };
    const auto record = [this](const TensorFunction& /*function*/, at::TensorList inputs) {
      log.add("record");
      const Tensor output = torch::empty_like(inputs[0]);
      return RecordedGraph{
          {output},
          [this, output, x = inputs[0], a = pair->first->weight, b = pair->second->weight] {
            log.add("replay");
            output.copy_(x * a * b);
          }};
    };
    return {*pair, run, record, options};
  }
  std::string call(int64_t size = 1, int times = 1) {
    for (int i = 0; i < times; ++i) {
      const Tensor x = torch::randn({size}, pair->first->weight.scalar_type());
      EXPECT_TRUE(graphs({x})[0].equal(x * pair->first->weight * pair->second->weight));
    }
    return log.take();
  }

  torch::NoGradGuard no_grad;
  Log log;
  ScalerPair pair;
  GraphCache graphs = make();
};

TEST_F(GraphCaches, RecordOncePerShapeAndGiveResultsToKeep) {
  EXPECT_EQ(call(1, 3), "run record replay replay");
  EXPECT_EQ(call(2, 2), "run record replay");
  pair->first->weight.fill_(3);
  EXPECT_EQ(call(1), "replay");
  const Tensor kept = graphs({torch::ones(1)})[0];
  call(1);
  EXPECT_EQ(number(kept), 6);
  EXPECT_EQ(graphs.size(), 2);
}

TEST_F(GraphCaches, RunAsUsualUnderAHookAndRecordAgainAfterIt) {
  call(1, 2);
  const HookHandle handle = pair->second->register_forward_hook(log.hook("hook"));
  EXPECT_EQ(call(1, 3), "run hook run hook run hook");
  handle.remove();
  EXPECT_EQ(call(1, 2), "run record replay");
  pair->eval();
  EXPECT_EQ(graphs.size(), 0);
  EXPECT_EQ(call(1, 2), "run record replay");
}

TEST_F(GraphCaches, AHookOnAnAssignedMemberRunsButOneElsewhereChangesNothing) {
  call(1, 2);
  Scaler other;
  other->register_forward_hook(log.hook("hook"));
  EXPECT_EQ(call(), "replay");
  pair->first = other;
  EXPECT_EQ(call(1, 2), "run hook run hook");
}

TEST_F(GraphCaches, RunAsUsualInGradMode) {
  call(1, 2);
  const torch::AutoGradMode grad_mode(true);
  EXPECT_TRUE(graphs({torch::ones(1)})[0].requires_grad());
}

TEST_F(GraphCaches, DropTheGraphThatWasUsedLongestAgo) {
  graphs = make({.max_graphs = 2});
  for (const int size : {1, 2, 1, 3}) call(size, 2);
  EXPECT_EQ(call(1), "replay");
  EXPECT_EQ(call(2), "run");
}

TEST_F(GraphCaches, PassOnAWriteToAnInput) {
  const c10::InferenceMode inference;
  const auto add_one = [](at::TensorList inputs) { return std::vector{inputs[0].add_(1)}; };
  const auto record = [](const TensorFunction& function, at::TensorList inputs) {
    return RecordedGraph{function(inputs), [x = inputs[0]] { x.add_(1); }};
  };
  graphs = GraphCache(*pair, add_one, record);
  const Tensor x = torch::zeros(1);
  for (int i = 0; i < 3; ++i) graphs({x});
  EXPECT_EQ(number(x), 3);
  EXPECT_THAT([&] { graphs({x, Tensor()}); }, fails_with("dense inputs on one device"));
}

}  // namespace
}  // namespace tenter::testing
