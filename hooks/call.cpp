#include <c10/util/Type.h>
#include <tenter/hookable.h>

#include <atomic>

namespace tenter {

uint64_t Call::id() const {
  static std::atomic<uint64_t> last{0};
  if (id_ == 0) id_ = ++last;
  return id_;
}

const void* Call::find_argument(size_t index, const std::type_info& type) const {
  TORCH_CHECK_INDEX(index < arguments_.size(), "tenter: a hook asked for argument ", index, " of ",
                    module_->name(), ", but the call has ", arguments_.size(),
                    ". One that is left at its default is not among them.");
  const detail::Argument& argument = arguments_[index];
  TORCH_CHECK_TYPE(*argument.form->type == type, "tenter: a hook asked for argument ", index,
                   " of ", module_->name(), " as ", c10::demangle(type.name()),
                   ", but its type is ", c10::demangle(argument.form->type->name()), ".");
  TORCH_CHECK(!(argument.form->consumed && body_started_), "tenter: argument ", index, " of ",
              module_->name(), " has been moved into the body. Read it in a pre-forward hook.");
  return argument.value;
}

detail::Argument& Call::find_replaceable(size_t index, const std::type_info& type) {
  TORCH_CHECK(replacements_ != nullptr && !body_started_,
              "tenter: a hook tried to replace argument ", index, " of ", module_->name(),
              " after its body had run. Do that in a pre-forward hook.");
  find_argument(index, type);
  TORCH_CHECK(!arguments_[index].form->holds_tensors, "tenter: expected argument ", index, " of ",
              module_->name(), " to hold no tensors, but it is a ", c10::demangle(type.name()),
              ". Replace its tensors in call.inputs.");
  return arguments_[index];
}

Hookable& BackwardCall::module() const {
  TORCH_CHECK(module_ != nullptr,
              "tenter: a backward hook asked for its module, which was destroyed or moved after "
              "the forward call. Keep the module until backward has run.");
  return *module_;
}

}  // namespace tenter
