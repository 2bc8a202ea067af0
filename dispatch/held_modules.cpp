#include "dispatch/held_modules.h"

#include <torch/nn/modules/container/moduledict.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/transformer.h>
#include <torch/nn/modules/transformercoder.h>

#include <cstring>

namespace tenter::detail {

std::vector<const torch::nn::Module*> listed_modules(const torch::nn::Module& module) {
  std::vector<const torch::nn::Module*> listed;
  const auto add = [&](const torch::nn::AnyModule& any) {
    listed.push_back(any.is_empty() ? nullptr : any.ptr().get());
  };
  if (const auto* sequence = module.as<torch::nn::Sequential>()) {
    std::ranges::for_each(*sequence, add);
  } else if (const auto* list = module.as<torch::nn::ModuleList>()) {
    for (const auto& each : *list) listed.push_back(each.get());
  } else if (const auto* dict = module.as<torch::nn::ModuleDict>()) {
    for (const auto& item : *dict) listed.push_back(item->get());
  } else if (const auto* encoder = module.as<torch::nn::TransformerEncoder>()) {
    add(encoder->norm);
  } else if (const auto* decoder = module.as<torch::nn::TransformerDecoder>()) {
    add(decoder->norm);
  } else if (const auto* transformer = module.as<torch::nn::Transformer>()) {
    add(transformer->encoder);
    add(transformer->decoder);
  }
  return listed;
}

HeldModules::HeldModules(const torch::nn::Module& module,
                         std::span<const std::string_view> members) {
  for (const torch::nn::Module* listed : listed_modules(module)) addresses_.insert(listed);
  for (std::string_view bytes : members) {
    for (; bytes.size() >= sizeof(void*); bytes.remove_prefix(sizeof(void*))) {
      const void* word = nullptr;
      std::memcpy(static_cast<void*>(&word), bytes.data(), sizeof word);
      addresses_.insert(word);
    }
  }
}

}  // namespace tenter::detail
