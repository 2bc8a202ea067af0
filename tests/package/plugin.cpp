// A plug-in with a global hook and a hook type of its own.
#include <tenter/hook_state.h>
#include <tenter/hookable.h>

namespace {

struct Triple {
  void operator()(tenter::Call& call) const { call.outputs[0] = call.outputs[0] * 3; }
};
TENTER_REGISTER_HOOK(Triple, "plugin.Triple");

}  // namespace

extern "C" [[gnu::visibility("default")]] void add_hooks(tenter::Hookable& module) {
  module.register_forward_hook(Triple());
  tenter::register_module_forward_pre_hook(
      [](tenter::Call& call) { call.inputs[0] = call.inputs[0] + 1; });
}
