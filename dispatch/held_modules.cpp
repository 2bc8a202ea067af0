#include "dispatch/held_modules.h"

#include <torch/nn/modules/container/moduledict.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/transformer.h>
#include <torch/nn/modules/transformercoder.h>

#include <algorithm>

#include "hooks/access.h"
#include "hooks/member_bytes.h"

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

HeldModules::HeldModules(const torch::nn::Module& module) {
  for (const torch::nn::Module* listed : listed_modules(body_of(module))) addresses_.insert(listed);
  for (const void* word : member_words(module)) addresses_.insert(word);
}

}  // namespace tenter::detail
