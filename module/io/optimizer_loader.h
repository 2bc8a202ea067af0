#pragma once

#include <tenter/state_dict_call.h>

#include <functional>

#include "module/io/formats/stored_run.h"
#include "module/io/optimizer_fields.h"

namespace tenter::io {

// A tensor that an optimizer could train, once the model is loaded.
struct Trainable {
  at::Tensor form;     // Has its shape and dtype.
  at::Tensor present;  // Undefined if it is the load that makes it.
};
using Trainables = std::map<std::string, Trainable>;

// Gives an optimizer the options and the state that a file has, by the names of the parameters.
// The constructor throws if that is impossible, and does not touch it.
class OptimizerLoader {
 public:
  // Returns the tensor as it lies in the file.
  using FindTensor = std::function<at::Tensor(const std::string& name)>;

  OptimizerLoader(torch::optim::Optimizer& optimizer, const StoredOptimizer& stored,
                  const Trainables& trainables, const FindTensor& find_tensor);

  // The parameters that only the optimizer has, and those that only the file's has.
  const IncompatibleKeys& keys() const { return keys_; }

  // After the model's load.
  void commit(const StateDict& model);

 private:
  struct Member {
    std::string name;
    at::Tensor tensor;  // Undefined if the load makes it.
  };
  struct Group {
    std::unique_ptr<OptimizerType::Options>
        options;  // Null if the file has none of its parameters.
    std::vector<Member> members;
  };

  void plan_groups(const StoredOptimizer& stored, const Trainables& trainables,
                   const FindTensor& find_tensor);
  void plan_states(const StoredOptimizer& stored, const Trainables& trainables,
                   const FindTensor& find_tensor);

  torch::optim::Optimizer& optimizer_;
  const OptimizerType& type_;
  IncompatibleKeys keys_;
  std::vector<Group> groups_;
  // Null for a parameter that had taken no step.
  std::map<std::string, std::unique_ptr<OptimizerType::State>> states_;
};

}  // namespace tenter::io
