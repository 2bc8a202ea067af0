// Files that PyTorch wrote, and damaged ones.
#include "tests/module/python_files.h"

#include <tenter/checkpoint.h>
#include <tenter/nn.h>
#include <tenter/parametrize.h>
#include <torch/torch.h>

#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/peak_memory.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

using ::testing::Contains;
using torch::Tensor;

// As in write_checkpoints.py, but without its values.
nn::Sequential small_model() {
  nn::Sequential model(nn::Conv1d(2, 3, 2), torch::nn::BatchNorm1d(3), nn::Linear(4, 2));
  return model;
}

bool has_pythons_values(const nn::Sequential& model, int factor = 1) {
  int64_t first = 0;
  return std::ranges::all_of(state_dict(*model), [&](const auto& item) {
    const Tensor expected = factor * (torch::arange(item.second.numel()) + first++);
    const bool left_out = item.first == "1.num_batches_tracked" && number(item.second) == 0;
    return left_out || item.second.flatten().eq(expected).all().template item<bool>();
  });
}

std::vector<std::filesystem::path> python_files(const std::string& prefix) {
  std::vector<std::filesystem::path> paths;
  for (const auto& file : std::filesystem::directory_iterator(python_file(""))) {
    if (file.path().filename().native().starts_with(prefix)) paths.push_back(file.path());
  }
  return paths;
}

auto loading(const std::filesystem::path& path, const LoadOptions& options = {}) {
  return [=] { load(*small_model(), path, options); };
}

TEST(PythonFiles, EveryWayToSaveAStateDictLoads) {
  const auto paths = python_files("fits.");
  EXPECT_GE(paths.size(), 51);
  for (const auto& path : paths) {
    nn::Sequential model = small_model();
    ASSERT_FALSE(has_pythons_values(model));
    EXPECT_NO_THROW(load(*model, path)) << path;
    EXPECT_TRUE(has_pythons_values(model)) << path;
  }
}

TEST(PythonFiles, ATrainingCheckpointGivesItsModelAndValuesAndRunsNothing) {
  const auto paths = python_files("run.");
  EXPECT_EQ(paths.size(), 12);
  for (const auto& path : paths) {
    SCOPED_TRACE(path);
    nn::Sequential model = small_model();
    load(*model, path);
    EXPECT_TRUE(has_pythons_values(model));

    const Checkpoint checkpoint = read_checkpoint(path);
    EXPECT_THAT(checkpoint.keys(), Contains("optimizer.state.0"));
    EXPECT_EQ(number(checkpoint.tensors("optimizer").at("state.3.step")), 1);
    EXPECT_EQ(checkpoint.values().get<int>("epoch"), 70000);
    EXPECT_EQ(checkpoint.values().get<double>("loss"), -0.1);
    EXPECT_FALSE(checkpoint.values().get<bool>("done"));
    EXPECT_EQ(checkpoint.values().get<std::string>("name"), "naïve \\ 模型 🙂\n");
    EXPECT_EQ(checkpoint.values().get<int64_t>("settings.rate"), -(int64_t{1} << 40U));
    EXPECT_THAT([&] { checkpoint.tensors("modle"); }, fails_with("\"modle\"", "\"model\""));
    EXPECT_THAT([&] { checkpoint.tensors("args"); }, fails_with("Python object"));
  }
  EXPECT_FALSE(std::filesystem::exists(python_file("code_was_run")));
}

TEST(PythonFiles, ReadingKeepsDtypesStridesAndSharing) {
  for (const std::string format : {".zip.pt", ".old.pt"}) {
    const StateDict shared = read_checkpoint(python_file("fits.shared" + format)).tensors();
    EXPECT_TRUE(shared.at("0.bias").is_alias_of(shared.at("2.weight")));
    EXPECT_EQ(
        read_checkpoint(python_file("fits.strided" + format)).tensors().at("2.weight").stride(0),
        1);
    const StateDict odd = read_checkpoint(python_file("dtypes" + format)).tensors();
    EXPECT_EQ(number(torch::imag(odd.at("conjugate"))), -2);
    EXPECT_EQ(number(odd.at("uint16").to(torch::kFloat)), 60000);
    EXPECT_EQ(number(odd.at("float8").to(torch::kFloat)), 1.5);
    EXPECT_TRUE(odd.at("bool").equal(torch::tensor({true, false})));
    EXPECT_EQ(odd.at("empty").size(1), 3);
    EXPECT_EQ(odd.at("expanded").storage().nbytes(), 4);
  }
  EXPECT_TRUE(read_checkpoint(python_file("lone.pt")).tensors().at("").equal(torch::arange(3)));
  EXPECT_EQ(read_checkpoint(python_file("fits.safetensors.bin")).values().get<std::string>("by"),
            "test");
}

TEST(PythonFiles, LoadingNeedsNoMoreThanOneTensorAtATime) {
  for (const char* name : {"fits.safetensors.bin", "fits.protocol2.zip.pt", "fits.shared.old.pt"}) {
    nn::Sequential model = small_model();
    EXPECT_LE(peak_tensor_bytes([&] { load(*model, python_file(name)); }),
              model->parameters()[0].nbytes())
        << name;
  }
}

TEST(PythonFiles, SeveralThatFitAreListedAndAKeyChooses) {
  EXPECT_THAT(loading(python_file("two_fit.pt")), fails_with("{\"ema\", \"model\"}", ".key"));
  nn::Sequential model = small_model();
  load(*model, python_file("two_fit.pt"), {.key = "ema"});
  EXPECT_TRUE(has_pythons_values(model, 2));
  EXPECT_THAT(loading(python_file("two_prefixes.pt")),
              fails_with("{\"state_dict.ema\", \"state_dict.model\"}"));
  load(*model, python_file("two_prefixes.pt"), {.key = "state_dict.model"});
  EXPECT_TRUE(has_pythons_values(model));
  EXPECT_THAT(loading(python_file("one_part.pt")),
              fails_with("more than this model", ".key = \"encoder\""));
  EXPECT_THAT(loading(python_file("lone.pt"), {.strict = false}),
              fails_with("none of the model's keys"));
}

TEST(PythonFiles, ADictAsItIsWinsOverOneBehindAPrefix) {
  nn::Sequential model = small_model();
  load(*model, python_file("plain_and_prefixed.pt"));
  EXPECT_TRUE(has_pythons_values(model));
}

TEST(PythonFiles, ShardsLoadByTheirIndexAndAMissingOrForeignOneIsNamed) {
  const ScratchFolder folder;
  std::filesystem::copy(python_file("fits.shards"), folder.path());
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  write_file(index, "\xef\xbb\xbf" + read_file(index));
  nn::Sequential model = small_model();
  load(*model, index);
  EXPECT_TRUE(has_pythons_values(model));
  std::filesystem::rename(folder / "model-1.safetensors", folder / "other.safetensors");
  EXPECT_THAT(loading(index), fails_with("\"model-1.safetensors\"", "No such file"));
  write_file(index, R"({"weight_map": {"0.bias": "other.safetensors"}})");
  EXPECT_THAT(loading(index), fails_with("the index says that it has \"0.bias\""));
  write_file(index, R"({"weight_map": {"0.bias": "../other.safetensors"}})");
  EXPECT_THAT(loading(index), fails_with("its own folder"));
  std::filesystem::remove(index);
  EXPECT_THAT(loading(folder.path()), fails_with("\"other.safetensors\"", "index"));
}

TEST(PythonFiles, ADictFromPickleSaveLoads) {
  nn::Sequential source = small_model();
  load(*source, python_file("fits.npz"));
  c10::Dict<std::string, Tensor> dict;
  for (const auto& [key, tensor] : state_dict(*source)) dict.insert(key, tensor);
  c10::impl::GenericDict nested(c10::StringType::get(), c10::AnyType::get());
  nested.insert("models", c10::List<c10::Dict<std::string, Tensor>>({dict}));
  const ScratchFolder folder;
  for (const c10::IValue& value : {c10::IValue(dict), c10::IValue(nested)}) {
    const std::vector<char> bytes = torch::pickle_save(value);
    write_file(folder / "dict", {bytes.begin(), bytes.end()});
    nn::Sequential model = small_model();
    load(*model, folder / "dict");
    EXPECT_TRUE(has_pythons_values(model));
  }
}

TEST(PythonFiles, AFloatMaskFitsABoolBufferAndWeightsTiedByMemoryAreThereOnce) {
  torch::nn::Module model;
  const Tensor mask = model.register_buffer("mask", torch::zeros({2, 2}, torch::kBool));
  const Tensor head = model.register_parameter("head", torch::zeros(3));
  head.set_data(model.register_parameter("table", torch::zeros(3)));
  load(model, python_file("mask_and_tie.safetensors"));
  EXPECT_TRUE(mask.equal(torch::tensor({{true, false}, {true, true}})));
  EXPECT_EQ(number(head.sum()), 3);
  EXPECT_THAT([&] { load_state_dict(model, {{"mask", torch::full({2, 2}, 0.5)}}, false); },
              fails_with("\"mask\"", "do not fit"));
}

TEST(PythonFiles, AChildNamedModuleKeepsItsPrefixAndHooksStay) {
  nn::Sequential inner = small_model();
  nn::Sequential wrapper({{"module", inner}});
  inner->register_forward_hook([](Call&) {});
  load(*wrapper, python_file("fits.parallel.zip.pt"));
  EXPECT_TRUE(has_pythons_values(inner));
  EXPECT_TRUE(inner->has_hooks());
}

TEST(PythonFiles, TheOlderWeightNormLoads) {
  nn::Linear fc(3, 2);
  weight_norm(*fc);
  load(*fc, python_file("old_weight_norm.pt"));
  const Tensor expected = read_checkpoint(python_file("old_weight_norm.pt")).tensors("run").at("y");
  EXPECT_TRUE(fc(torch::ones(3)).allclose(expected, 1e-5, 1e-6));
}

TEST(PythonFiles, TheOlderSpectralNormLoads) {
  nn::Linear fc(3, 2);
  spectral_norm(*fc);
  fc->eval();
  load(*fc, python_file("old_spectral_norm.pt"));
  const Tensor expected =
      read_checkpoint(python_file("old_spectral_norm.pt")).tensors("run").at("y");
  EXPECT_TRUE(fc(torch::ones(3)).allclose(expected, 1e-5, 1e-6));
}

TEST(PythonFiles, WhatCannotBeLoadedGetsItsCauseAndRemedy) {
  for (const char* name : {"whole.zip.pt", "whole.old.pt", "whole_inside.pt"}) {
    EXPECT_THAT(loading(python_file(name)),
                fails_with("whole pickled module", "model.state_dict()"))
        << name;
  }
  EXPECT_THAT(loading(python_file("sparse.pt")),
              fails_with("Missing keys: {\"2.weight\"}", "sparse"));
  EXPECT_THAT(loading(python_file("pickle_dump.pkl")), fails_with("pickle.dump", "torch.save"));
  EXPECT_THAT(loading(python_file("other.zip")), fails_with("no data.pkl"));
  EXPECT_THAT(loading(python_file("program.pt2")), fails_with(".pt2 archive", "state_dict()"));
  EXPECT_THAT(loading(python_file("big_endian.npz")),
              fails_with("\"2.bias\" is a NumPy array", "little-endian"));
  EXPECT_THAT(loading(python_file("bomb.npz")), fails_with("unpacks to over"));
  EXPECT_THAT(loading(python_file("needed_dtype.safetensors")),
              fails_with("\"2.bias\" is a tensor of the dtype \"F8_E8M0\""));
  EXPECT_THAT(loading(python_file("deflated.pt")), fails_with("compressed"));
  EXPECT_THAT(loading(python_file("deep.pt")), fails_with("at most 100 levels"));
  EXPECT_THAT(loading(python_file("doubling.pt")), fails_with("unfold"));
  EXPECT_THAT(loading(python_file("out_of_bounds.pt")), fails_with("element 3", "has 3"));

  const ScratchFolder folder;
  const auto with_bytes = [&](const std::string& bytes) {
    write_file(folder / "file", bytes);
    return loading(folder / "file");
  };
  const auto with_header = [&](const std::string& json, size_t data_bytes) {
    const auto size = std::bit_cast<std::array<char, 8>>(json.size());
    return with_bytes(std::string(size.data(), 8) + json + std::string(data_bytes, '\0'));
  };
  EXPECT_THAT(with_bytes(""), fails_with("empty"));
  EXPECT_THAT(with_bytes("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"),
              fails_with("Git LFS pointer", "git lfs pull"));
  EXPECT_THAT(with_bytes(R"({"metadata": {}, "weight_map": 3})"), fails_with("the index"));
  EXPECT_THAT(with_bytes("<!DOCTYPE html>"), fails_with("web page"));
  EXPECT_THAT(with_bytes("\x1b[2J"), fails_with("expected safetensors", "\\x1b"));
  EXPECT_THAT(with_header("{\"a\":" + std::string(1000, '['), 0), fails_with("at most 100 levels"));
  EXPECT_THAT(
      with_header(
          R"({"a":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}})", 8),
      fails_with("there are only 8"));
  EXPECT_THAT(
      with_header(R"({"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}})",
                  0),
      fails_with("impossible shape"));
  EXPECT_THAT(
      with_header(
          R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},"b":{"dtype":"U8","shape":[2],"data_offsets":[1,3]}})",
          3),
      fails_with("overlap"));
  EXPECT_THAT(loading(folder / "absent"), fails_with("absent", "No such file"));
  EXPECT_THAT(loading(folder.path()), fails_with("folder"));
  torch::save(small_model(), folder / "archive");
  EXPECT_THAT(loading(folder / "archive"), fails_with("torch::load"));
}

TEST(PythonFiles, ATruncatedOneIsRefusedWhereverItEnds) {
  const ScratchFolder folder;
  nn::Sequential model = small_model();
  for (const char* name : {"fits.safetensors.bin", "fits.protocol2.zip.pt", "fits.protocol2.old.pt",
                           "fits.compressed.npz"}) {
    const std::string bytes = read_file(python_file(name));
    for (size_t size = 0; size < bytes.size(); size += 13) {
      write_file(folder / "cut", bytes.substr(0, size));
      ASSERT_THAT([&] { load(*model, folder / "cut"); }, fails_with("cannot read"))
          << name << ' ' << size;
    }
  }
}

TEST(PythonFiles, DamageToAZipIsRefusedOrHarmless) {
  const ScratchFolder folder;
  const std::string bytes = read_file(python_file("fits.protocol2.zip.pt"));
  nn::Sequential model = small_model();
  int refused = 0;
  for (size_t i = 0; i < bytes.size(); i += 7) {
    write_file(folder / "damaged",
               std::string(bytes).replace(i, 1, 1, static_cast<char>(bytes[i] + 1)));
    try {
      load(*model, folder / "damaged");
      ASSERT_TRUE(has_pythons_values(model)) << i;
    } catch (const c10::Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace tenter::testing
