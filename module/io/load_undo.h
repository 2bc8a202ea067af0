#pragma once

#include <tenter/parametrize.h>

#include <deque>
#include <memory>
#include <vector>

#include "hooks/hook_table.h"
#include "hooks/stock_members.h"

namespace tenter::io {

// Tells all that watch `root`, or any module under it, of a load. Make the load while this lives.
class Loading {
 public:
  explicit Loading(torch::nn::Module& root);

 private:
  detail::Deferred callbacks_;
  std::deque<detail::Changing> changing_;
};

// Keeps all that a load changes, so that one which fails late can put it back.
class LoadUndo {
 public:
  explicit LoadUndo(torch::nn::Module& root);

  // For a tensor that is about to be written in place. This takes a copy.
  void keep_values(const at::Tensor& tensor);
  void restore();

 private:
  struct KeptModule {
    Hookable* module;
    std::shared_ptr<torch::nn::Module> owner;
    detail::Registered registered;
    detail::ModuleDict parametrized;
    std::vector<std::pair<at::Tensor*, at::Tensor>> members;
    std::shared_ptr<const detail::HookLists> lists;
    bool order_edited;
  };
  struct KeptTensor {
    at::Tensor tensor, data, gradient;
  };

  void keep(Hookable& module);
  static void restore(const KeptModule& kept);

  torch::nn::Module& root_;
  std::vector<KeptModule> modules_;
  std::vector<std::pair<std::shared_ptr<Parametrization>, HookState>> options_;
  std::vector<KeptTensor> tensors_;
  std::vector<std::pair<at::Tensor, at::Tensor>> values_;
};

}  // namespace tenter::io
