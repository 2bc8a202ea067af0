// Hooks in LibTorch's archives, and the states that carry them.
#include <sstream>

#include "tests/module/full_model.h"
#include "tests/support/expect.h"

namespace tenter::testing {
namespace {

TEST(StockArchives, CarryHooksAndParametrizationsAlsoUnderAStockParent) {
  std::stringstream archive;
  torch::save(torch::nn::Sequential(full_model()), archive);
  nn::Sequential model = bare_model();
  torch::nn::Sequential parent(model);
  for (int i = 0; i < 2; ++i) {
    torch::load(parent, archive.seekg(0));
    expect_full_model(model);
  }
}

TEST(StockArchives, OneFromStockModulesLoadsIntoTheirTwinsAndLeavesTheirHooks) {
  torch::nn::Sequential stock(torch::nn::Linear(2, 3), torch::nn::Functional(torch::relu),
                              torch::nn::BatchNorm1d(3));
  stock->forward(torch::randn({4, 2}));
  std::stringstream archive;
  torch::save(stock, archive);
  nn::Sequential twin(nn::Linear(2, 3), nn::Functional(torch::relu), nn::BatchNorm1d(3));
  twin->register_forward_hook(AddOne());
  torch::load(twin, archive);
  EXPECT_TRUE(same(state_dict(*twin), state_dict(*stock)));
  EXPECT_TRUE(twin->has_hooks());

  find(*twin, "1").register_forward_hook(AddOne());
  EXPECT_THAT([&] { torch::save(twin, archive); }, fails_with("Functional", "tenter::save"));
}

TEST(HookStates, AWrongKindOrRangeIsRefused) {
  HookState state;
  state.set("count", 300U);
  state.set("name", "text");
  EXPECT_EQ(state.get<int16_t>("count"), 300);
  EXPECT_THAT([&] { state.get<int8_t>("count"); }, fails_with("-128 to 127", "300"));
  EXPECT_THAT([&] { state.get<double>("name"); }, fails_with("floating-point", "a string"));
}

TEST(HookStates, ACloneGetsTheStateThatAConstructorsHookHasReached) {
  struct SelfHooking : ScalerImpl {
    explicit SelfHooking(double factor) { register_forward_hook(Scale{factor}); }
    std::shared_ptr<Hookable> rebuild() const override { return std::make_shared<SelfHooking>(1); }
  };
  EXPECT_EQ(number(clone_of(SelfHooking(5))->forward(leaf(1))), 10);
}

}  // namespace
}  // namespace tenter::testing
