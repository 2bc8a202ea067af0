#include "tests/support/step_listing.h"

#include <ATen/record_function.h>
#include <torch/torch.h>

#include <map>
#include <sstream>

namespace tenter::testing {
namespace {

// Writes down the outermost calls of this thread while it lives.
class CallListing {
 public:
  CallListing()
      : callback_(at::addThreadLocalCallback(
            at::RecordFunctionCallback(on_start, on_end).needsInputs(true).needsOutputs(true))) {
    current() = this;
  }
  CallListing(const CallListing&) = delete;
  CallListing& operator=(const CallListing&) = delete;
  ~CallListing() { at::removeCallback(callback_); }

  void declare(const char* prefix, const Tensors& tensors) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      names_.try_emplace(tensors[i].unsafeGetTensorImpl(), c10::str(prefix, i), tensors[i]);
      text << prefix << i << ": " << type_of(tensors[i]) << "\n";
    }
  }

  std::string shown(const c10::IValue& value) {
    if (value.isTensor()) return name_of(value.toTensor());
    if (!value.isTensorList()) return c10::str(value);
    std::string names;
    for (const at::Tensor& item : value.toTensorVector())
      names += (names.empty() ? "" : ", ") + name_of(item);
    return "{" + names + "}";
  }

  std::ostringstream text;

 private:
  static CallListing*& current() {
    thread_local CallListing* listing = nullptr;
    return listing;
  }

  static std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& call) {
    CallListing& self = *current();
    if (self.depth_++ == 0)
      self.call_ = c10::str(call.name(), "(", self.listed(call.inputs()), ")");
    return nullptr;
  }

  static void on_end(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    CallListing& self = *current();
    if (--self.depth_ > 0) return;
    self.text << "  " << self.listed(call.outputs()) << " = " << self.call_;
    for (const c10::IValue& output : call.outputs()) {
      if (output.isTensor()) self.text << "  // " << type_of(output.toTensor());
    }
    self.text << "\n";
  }

  static std::string type_of(const at::Tensor& tensor) {
    if (!tensor.defined()) return "None";
    return c10::str(tensor.scalar_type(), tensor.sizes(), tensor.requires_grad() ? " grad" : "");
  }

  std::string name_of(const at::Tensor& tensor) {
    if (!tensor.defined()) return "None";
    return names_.try_emplace(tensor.unsafeGetTensorImpl(), c10::str("v", names_.size()), tensor)
        .first->second.first;
  }

  template <class Values>
  std::string listed(const Values& values) {
    std::string all;
    for (const c10::IValue& value : values) all += (all.empty() ? "" : ", ") + shown(value);
    return all;
  }

  at::CallbackHandle callback_;
  // Each tensor is kept, so that no other gets its address.
  std::map<const c10::TensorImpl*, std::pair<std::string, at::Tensor>> names_;
  std::string call_;
  int depth_ = 0;
};

std::string integers_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return "none";
  const at::Tensor values = tensor.to(at::kCPU, at::kLong).contiguous();
  return c10::str(at::IntArrayRef(values.data_ptr<int64_t>(), values.numel()));
}

}  // namespace

std::string listing_of(const ScanCase& scanned) {
  const ScanOptions& options = scanned.options;
  const int64_t time_axis = options.batch_first ? 1 : 0;
  Tensors x;
  for (const at::Tensor& input : scanned.inputs) x.push_back(input.select(time_axis, 0));
  const std::string heading =
      c10::str("steps ", x.empty() ? *options.steps : scanned.inputs[0].size(time_axis),
               ", reverse ", options.reverse, ", batch_first ", options.batch_first,
               ", segment_steps ", options.segment_steps, ", lengths ",
               integers_of(options.lengths), ", resets ", integers_of(options.resets),
               ", results in the loss ", c10::ArrayRef<size_t>(scanned.results_in_loss), "\n");

  CallListing listing;
  listing.declare("state", scanned.state);
  listing.declare("x", x);
  listing.declare("reset_to", options.reset_to);
  listing.declare("captured", scanned.captured);
  const Scanned next = scanned.step(scanned.state, x);
  listing.text << "  return {" << listing.shown(next.state) << ", " << listing.shown(next.outputs)
               << "}\n";
  return heading + listing.text.str();
}

}  // namespace tenter::testing
