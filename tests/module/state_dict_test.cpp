// State dicts and their hooks.
#include <tenter/checkpoint.h>
#include <torch/torch.h>

#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

using ::testing::ElementsAre;
using torch::Tensor;

TEST(StateDicts, ALenientLoadReportsKeysButAWrongShapeOrKindStillFails) {
  ScalerPair pair;
  const IncompatibleKeys keys = load_state_dict(
      *pair, {{"first.weight", torch::tensor(7)}, {"third", leaf(1)}}, /*strict=*/false);
  EXPECT_THAT(keys.missing_keys, ElementsAre("second.weight"));
  EXPECT_THAT(keys.unexpected_keys, ElementsAre("third"));
  EXPECT_EQ(number(pair(leaf(1))), 14);
  const StateDict wrong{{"first.weight", torch::ones(1)},
                        {"second.weight", torch::ones({}, torch::kComplexFloat)}};
  EXPECT_THAT([&] { load_state_dict(*pair, wrong, false); },
              fails_with("shape [1]", "ComplexFloat"));
}

TEST(StateDicts, AModelsOwnTensorsMayChangePlaces) {
  ScalerPair pair;
  pair->first->weight.detach().fill_(5);
  StateDict tensors = state_dict(*pair);
  std::swap(tensors["first.weight"], tensors["second.weight"]);
  load_state_dict(*pair, tensors);
  EXPECT_EQ(number(pair->first->weight), 2);
  EXPECT_EQ(number(pair->second->weight), 5);
}

TEST(StateDicts, HooksRunInPythonsOrderAndMayRenameKeys) {
  const ScratchFolder folder;
  const std::filesystem::path path = folder / "model.safetensors";
  ScalerPair pair;
  Log log;
  for (const char* place : {"", "first", "second"}) {
    Hookable& module = find(*pair, place);
    const auto note = [&](const char* mark) {
      return [&log, mark](StateDictCall& call) { log.add(mark + call.prefix); };
    };
    module.register_state_dict_pre_hook(note("<"));
    module.register_state_dict_post_hook(note(">"));
    module.register_load_state_dict_pre_hook(note("("));
    module.register_load_state_dict_post_hook(note(")"));
  }
  const auto rename = [](const char* from, const char* to) {
    return [=](StateDictCall& call) {
      call.tensors[call.prefix + to] = call.tensors.extract(call.prefix + from).mapped();
    };
  };
  pair->first->register_state_dict_post_hook(rename("weight", "gain"));
  pair->first->register_load_state_dict_pre_hook(rename("gain", "weight"));
  EXPECT_TRUE(pair->first->call_is_plain());
  pair->first->weight.detach().fill_(5);
  save(*pair, path);
  EXPECT_EQ(log.take(), "< <first. <second. >first. >second. >");
  EXPECT_TRUE(read_checkpoint(path).tensors().contains("first.gain"));

  const auto copy = clone_of(*pair);
  copy->first->weight.detach().zero_();
  load(*copy, path);
  EXPECT_EQ(log.take(), "( (first. (second. )first. )second. )");
  EXPECT_EQ(number(copy->first->weight), 5);
}

TEST(StateDicts, ALoadPostHookSeesTheValuesAndMayExcuseKeys) {
  Scaler module;
  double seen = 0;
  module->register_load_state_dict_post_hook([&](StateDictCall& call) {
    seen = number(module->weight);
    std::erase(call.keys.unexpected_keys, "excused");
  });
  load_state_dict(*module, {{"weight", leaf(3)}, {"excused", leaf(0)}});
  EXPECT_EQ(seen, 3);
  EXPECT_THAT([&] { load_state_dict(*module, {{"weight", leaf(4)}, {"other", leaf(0)}}); },
              fails_with("\"other\""));
  EXPECT_EQ(number(module->weight), 3);
}

}  // namespace
}  // namespace tenter::testing
