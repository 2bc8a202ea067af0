// tenter::save and load.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <tenter/checkpoint.h>
#include <tenter/guard.h>
#include <tenter/nn.h>
#include <tenter/parametrize.h>
#include <tenter/seal.h>
#include <torch/torch.h>

#include <csignal>
#include <sstream>

#include "module/io/descriptor.h"
#include "module/io/formats/checksum.h"
#include "module/io/formats/safetensors.h"
#include "tests/module/full_model.h"
#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

using ::testing::ElementsAre;
using torch::Tensor;

struct Twin : AddOne {};
struct OtherTwin : AddOne {};
TENTER_REGISTER_HOOK(Twin, "test.Twin");
TENTER_REGISTER_HOOK(OtherTwin, "test.Twin");

StateDict snapshot(const torch::nn::Module& model) {
  StateDict tensors = state_dict(model);
  for (auto& [key, tensor] : tensors) tensor = tensor.clone();
  return tensors;
}

class OwnFiles : public ::testing::Test {
 protected:
  ScratchFolder folder;
  std::filesystem::path path = folder / "model.safetensors";
  // Never write these anew: every release has to open them as they are.
  std::filesystem::path version1 = TENTER_SAMPLE_FILES "/version1.safetensors";
  std::filesystem::path archive1 = TENTER_SAMPLE_FILES "/version1.archive";
  std::filesystem::path version2 = TENTER_SAMPLE_FILES "/version2.safetensors";
};

TEST_F(OwnFiles, TheFileOfVersion1OpensWithItsHooksAndParametrizations) {
  nn::Sequential model = bare_model();
  const LoadResult result = load(*model, version1);
  expect_full_model(model);
  ASSERT_EQ(result.hooks.size(), 6);
  EXPECT_EQ(result.hooks[1].path + result.hooks[1].type, "0test.Scale");
  EXPECT_EQ(result.hooks[1].kind, HookKind::kForwardPre);
  for (const LoadedHook& hook : result.hooks) hook.handle.remove();
  EXPECT_FALSE(model->has_hooks() || find(*model, "0").has_hooks());
}

TEST_F(OwnFiles, TheArchiveOfVersion1Opens) {
  nn::Sequential model = bare_model();
  torch::load(model, archive1.native());
  expect_full_model(model);
}

TEST_F(OwnFiles, TheFileOfVersion2OpensAndIsWhatSaveWritesAlsoAfterALoad) {
  nn::Sequential model = full_model();
  torch::optim::SGD sgd(model->parameters(), torch::optim::SGDOptions(0).momentum(0.5));
  for (const Tensor& parameter : model->parameters())
    parameter.mutable_grad() = torch::ones_like(parameter);
  sgd.step();
  HookState values;
  values.set("epoch", 3);
  torch::manual_seed(5);
  save(*model, path, {.optimizer = &sgd, .values = values});
  const Tensor drawn = torch::rand(2);
  EXPECT_EQ(read_file(path), read_file(version2));

  nn::Sequential loaded = bare_model();
  torch::optim::SGD next(loaded->parameters(), 1);
  EXPECT_EQ(load(*loaded, version2, {.optimizer = &next}).values.get<int>("epoch"), 3);
  save(*loaded, path, {.optimizer = &next, .values = values});
  EXPECT_EQ(read_file(path), read_file(version2));
  EXPECT_TRUE(torch::rand(2).equal(drawn));
  expect_full_model(loaded);
}

TEST_F(OwnFiles, LoadingReplacesSavedHooksAndKeepsTheOthers) {
  Scaler module;
  module->register_forward_hook(Scale{5});
  save(*module, path);
  Log log;
  module->register_forward_hook(AddOne());
  module->register_forward_hook(Scale{100}, {.transient = true});
  module->register_forward_hook(log.hook("lambda"));
  load(*module, path);
  const LoadResult result = load(*module, path);
  module->register_forward_hook(AddOne()).remove();
  EXPECT_EQ(number(module(leaf(1))), 1000);
  EXPECT_EQ(log.take(), "lambda");
  result.hooks.at(0).handle.remove();
  EXPECT_EQ(number(module(leaf(1))), 200);

  save(*Scaler(), path);
  Scaler hooked;
  hooked->register_forward_hook(AddOne());
  load(*hooked, path);
  EXPECT_TRUE(hooked->call_is_plain());
}

TEST_F(OwnFiles, AHookThatCannotBeSavedStopsTheSaveBeforeItWrites) {
  ScalerPair pair;
  const HookHandle handle = pair->second->register_forward_hook([](Call&) {});
  EXPECT_THAT([&] { save(*pair, path); },
              fails_with("\"second\"", "TENTER_REGISTER_HOOK", "transient"));
  std::stringstream archive;
  EXPECT_THAT([&] { torch::save(pair, archive); }, fails_with("ScalerImpl", "transient"));
  handle.remove();
  pair->register_forward_hook(Twin());
  EXPECT_THAT([&] { save(*pair, path); }, fails_with("test.Twin", "OtherTwin"));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST_F(OwnFiles, EverythingWrongIsListedTogetherAndTheModelIsUntouched) {
  nn::Sequential saved({{"fits", Scaler()}, {"extra", Scaler()}, {"wide", nn::Linear(4, 2)}});
  find(*saved, "extra").register_forward_hook(AddOne());
  find(*saved, "fits").register_forward_hook(AddOne());
  weight_norm(*saved, "wide.bias");
  saved->parameters()[0].detach().fill_(9);
  save(*saved, path);

  nn::Sequential model({{"fits", Scaler()}, {"lacking", Scaler()}, {"wide", nn::Linear(3, 2)}});
  const StateDict before = snapshot(*model);
  const Guard guard(*model);
  EXPECT_THAT(
      [&] { load(*model, path); },
      fails_with("Missing keys: {\"lacking.weight\"}", "Unexpected keys: {\"extra.weight\"}",
                 "\"wide.weight\" has the shape [2, 4], but the model's has [2, 3]",
                 "hooks or parametrizations for \"extra\""));
  EXPECT_TRUE(same(state_dict(*model), before));
  EXPECT_TRUE(guard.valid());
}

TEST_F(OwnFiles, AnUnknownHookTypeIsNamedEvenInALenientLoad) {
  io::StoredModules modules{{"", {.hooks = {{"app.Gone", 1, false, false, {}}}}}};
  write_file(path, io::make_header({}, io::encode_modules(modules), io::encode_run({})));
  EXPECT_THAT([&] { load(*Doubler(), path, {.strict = false}); },
              fails_with("\"app.Gone\"", "TENTER_REGISTER_HOOK"));
  modules[""].hooks[0].type = "test.Scale";
  write_file(path, io::make_header({}, io::encode_modules(modules), io::encode_run({})));
  EXPECT_THAT([&] { load(*Doubler(), path); }, fails_with("nothing was saved under \"factor\""));
}

TEST_F(OwnFiles, ASealRefusesAFileWithHooksAndAnotherParametrizationIsRefused) {
  nn::Sequential model = bare_model();
  const StateDict before = snapshot(*model);
  {
    const Seal sealed = seal(model);
    EXPECT_THAT([&] { load(*model, version1); }, fails_with("sealed"));
    EXPECT_TRUE(same(state_dict(*model), before));
  }
  weight_norm(*model, "1.weight");
  EXPECT_THAT([&] { load(*model, version1); },
              fails_with("\"weight\" is not parametrized as in the file"));
}

TEST_F(OwnFiles, AKeyLoadsOnePartWithItsHooks) {
  Scaler part;
  EXPECT_EQ(load(*part, version1, {.key = "0"}).hooks.size(), 5);
  EXPECT_EQ(number(part(leaf(1))), 70);
}

TEST_F(OwnFiles, SharedModulesAndTiedWeightsStaySo) {
  Scaler shared;
  shared->register_forward_hook(AddOne());
  save(*nn::Sequential(shared, shared), path);
  Scaler twin;
  EXPECT_EQ(load(*nn::Sequential(twin, twin), path).hooks.size(), 1);
  nn::Sequential apart(Scaler{}, Scaler{});
  EXPECT_EQ(load(*apart, path).hooks.size(), 2);

  find(*apart, "1").remove_all_hooks();
  apart->parameters()[1].detach().fill_(5);
  save(*apart, path);
  EXPECT_THAT([&] { load(*nn::Sequential(twin, twin), path); },
              fails_with("different hooks", "the model ties the two"));
  load_state_dict(*nn::Sequential(twin, twin), {{"1.weight", torch::tensor(4.0)}});
  EXPECT_EQ(number(twin->weight), 4);
}

TEST_F(OwnFiles, AnyDenseTensorUnderAnyNameComesBack) {
  const auto build = [](int64_t first) {
    torch::nn::Module model;
    const Tensor values = torch::arange(first, first + 6).view({2, 3});
    for (const auto dtype : {torch::kBool, torch::kInt8, torch::kHalf, torch::kBFloat16,
                             torch::kDouble, torch::kComplexFloat}) {
      model.register_buffer(c10::str("\"},\\ é\n", dtype), values.to(dtype).t());
    }
    model.register_buffer("conjugate", (values * c10::complex<double>(0, 1)).conj());
    model.register_buffer("empty", torch::zeros({0, 2}));
    return model;
  };
  save(build(1), path);
  torch::nn::Module model = build(0);
  load(model, path);
  EXPECT_TRUE(same(state_dict(model), state_dict(build(1))));

  model.register_buffer("\xff", torch::ones(1));
  EXPECT_THAT([&] { save(model, path); }, fails_with("UTF-8"));
  model.register_buffer("sparse", torch::ones(1).to_sparse());
  EXPECT_THAT([&] { save(model, path); }, fails_with("\"sparse\"", "dense"));
}

TEST_F(OwnFiles, DamageToAnyByteIsRefusedOrHarmless) {
  HookState values;
  values.set("epoch", 3);
  save(*full_model(), path, {.values = values});
  for (const std::string& bytes : {read_file(version1), read_file(path)}) {
    size_t refused = 0;
    for (size_t i = 0; i < bytes.size(); ++i) {
      write_file(path, std::string(bytes).replace(i, 1, 1, static_cast<char>(bytes[i] + 1)));
      try {
        read_checkpoint(path);
      } catch (const c10::Error&) {
        ++refused;
        continue;
      }
      nn::Sequential model = bare_model();
      load(*model, path);
      expect_full_model(model);
    }
    // All but "format" and "pt".
    EXPECT_EQ(refused, bytes.size() - 8);
  }
}

TEST_F(OwnFiles, TheBytesThatWereCheckedAreTheOnesThatAreUsed) {
  nn::Linear saved(100, 100);
  save(*saved, path);
  const std::string bytes = read_file(path);
  for (const std::string& other : {std::string(), std::string(bytes.size(), '\0')}) {
    write_file(path, bytes);
    nn::Linear model(100, 100);
    model->register_load_state_dict_pre_hook([&](StateDictCall&) { write_file(path, other); });
    load(*model, path);
    EXPECT_TRUE(same(state_dict(*model), state_dict(*saved)));
  }
}

TEST_F(OwnFiles, ALaterVersionIsNamed) {
  std::string bytes = read_file(version1);
  const std::string field = R"("tenter.version":"1")";
  write_file(path, bytes.replace(bytes.find(field), field.size(), R"("tenter.version":"3")"));
  EXPECT_THAT([&] { read_checkpoint(path); }, fails_with("version \"3\"", "later release"));
}

TEST_F(OwnFiles, AKillOrAFullDiskLeavesTheEarlierFileWhole) {
  write_file(path, "earlier");
  const nn::Linear large(50, 50);
  const auto save_within_limit = [&](sighandler_t on_excess) {
    const rlimit small{5000, 5000};
    const rlimit none{0, 0};
    setrlimit(RLIMIT_FSIZE, &small);
    setrlimit(RLIMIT_CORE, &none);
    std::signal(SIGXFSZ, on_excess);
    try {
      save(*large, path);
    } catch (const c10::Error& error) {
      std::cerr << error.msg();
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(save_within_limit(SIG_IGN), ::testing::ExitedWithCode(0), "cannot save.*too large");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  EXPECT_EXIT(save_within_limit(SIG_DFL), ::testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(read_file(path), "earlier");
  save(*large, path);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST_F(OwnFiles, ASaveRemovesAnAbandonedDraftButNotOneThatIsBeingWritten) {
  const std::filesystem::path draft =
      folder / c10::str("tenter-", io::checksum(path.filename().native()), "-0.part");
  write_file(draft, "draft");
  {
    const io::Descriptor writer(open(draft.c_str(), O_WRONLY | O_CLOEXEC));
    ASSERT_EQ(flock(writer.get(), LOCK_EX), 0);
    save(*Scaler(), path);
    EXPECT_EQ(read_file(draft), "draft");
  }
  save(*Scaler(), path);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST_F(OwnFiles, SavingKeepsTheModeAndTheOwner) {
  write_file(path, "earlier");
  ASSERT_EQ(chmod(path.c_str(), 0664), 0);
  if (geteuid() == 0) {
    ASSERT_EQ(chown(path.c_str(), 1234, 5678), 0);
  }
  const auto mode_and_owner = [&] {
    struct stat status{};
    stat(path.c_str(), &status);
    return std::tuple(status.st_mode, status.st_uid, status.st_gid);
  };
  const auto before = mode_and_owner();
  save(*Scaler(), path);
  EXPECT_EQ(mode_and_owner(), before);
}

TEST_F(OwnFiles, SavingFollowsALinkKeepsAFilePrivateAndNamesABadPlace) {
  using std::filesystem::perms;
  write_file(path, "earlier");
  std::filesystem::permissions(path, perms::owner_read | perms::owner_write);
  std::filesystem::create_symlink(path.filename(), folder / "latest");
  save(*Scaler(), folder / "latest");
  EXPECT_TRUE(std::filesystem::is_symlink(folder / "latest"));
  EXPECT_EQ(read_checkpoint(path).tensors().size(), 1);
  EXPECT_EQ(std::filesystem::status(path).permissions(), perms::owner_read | perms::owner_write);
  EXPECT_THAT([&] { save(*Scaler(), folder.path()); }, fails_with("folder"));
  EXPECT_THAT([&] { save(*Scaler(), folder / "absent/file"); },
              fails_with("absent/file", "No such file"));
}

TEST_F(OwnFiles, ResumedTrainingEqualsUninterruptedTraining) {
  const auto build = [] {
    return nn::Sequential(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Linear(4, 1));
  };
  const auto train = [](nn::Sequential& model, torch::optim::Adam& optimizer) {
    for (int i = 0; i < 5; ++i) {
      optimizer.zero_grad();
      model(torch::randn({8, 3})).sub(1).square().mean().backward();
      optimizer.step();
    }
  };
  nn::Sequential model = build();
  spectral_norm(*model, "2.weight");
  drop_connect(*model, "0.weight", 0.2);
  find(*model, "1").register_full_backward_hook(Scale{0.5});
  torch::optim::Adam optimizer(model->parameters(), 0.05);
  train(model, optimizer);
  save(*model, path);
  torch::save(optimizer, folder / "optimizer");
  torch::manual_seed(1);
  train(model, optimizer);

  for (const bool parametrized : {false, true}) {
    nn::Sequential resumed = build();
    std::optional<torch::optim::Adam> next;
    if (parametrized) {
      spectral_norm(*resumed, "2.weight", {.n_power_iterations = 9});
      drop_connect(*resumed, "0.weight", 0.9);
      next.emplace(resumed->parameters());
    }
    torch::manual_seed(1);
    load(*resumed, path);
    if (!next) next.emplace(resumed->parameters());
    torch::load(*next, folder / "optimizer");
    train(resumed, *next);
    EXPECT_TRUE(same(state_dict(*resumed), state_dict(*model))) << parametrized;
  }
}

}  // namespace
}  // namespace tenter::testing
