#include "python/binding/traced_hooks.h"

#include "cells/record/gradient_hooks.h"
#include "cells/record/recording.h"

namespace tenter::python {
namespace {

// pybind11 gives None for an undefined tensor, but does not take it for one.
Tensors with_gaps(const py::handle& list) {
  Tensors tensors;
  for (const py::handle each : list)
    tensors.push_back(each.is_none() ? at::Tensor() : each.cast<at::Tensor>());
  return tensors;
}

class Gates {
 public:
  Gates(const py::list& inputs, bool at_inputs)
      : inputs_(with_gaps(inputs)), hooks_(inputs_, at_inputs) {}

  Tensors take_inputs() { return std::exchange(inputs_, {}); }

  Tensors finish(const py::list& results, const py::function& pre_hooks,
                 const py::function& hooks) {
    Tensors outputs = with_gaps(results);
    hooks_.finish(
        outputs,
        [&](Tensors& /*of_inputs*/, Tensors& of_outputs) {
          of_outputs = with_gaps(pre_hooks(of_outputs));
        },
        [&](Tensors& of_inputs, Tensors& of_outputs) {
          of_inputs = with_gaps(hooks(of_inputs, of_outputs));
        });
    return outputs;
  }

 private:
  Tensors inputs_;
  record::GradientHooks hooks_;
};

void tap_tensor(const at::Tensor& tensor, py::function receive, bool is_gradient) {
  // An autograd graph holds it, and may end on a thread without the GIL.
  const std::shared_ptr<py::function> held(new py::function(std::move(receive)),
                                           [](const py::function* function) {
                                             const py::gil_scoped_acquire gil;
                                             delete function;
                                           });
  const auto tap = is_gradient ? record::tap_gradients : record::tap;
  tap({tensor}, [held](const Tensors& steps, const record::Presence& present) {
    const py::gil_scoped_acquire gil;
    (*held)(steps[0], present.empty() ? std::vector<bool>() : present[0]);
  });
}

}  // namespace

void bind_traced_hooks(py::module_& module) {
  module.def("note_hook", [](size_t author) {
    record::trace_hook(author, [] { return std::string(); }, [] {});
  });
  module.def("tap", &tap_tensor, py::arg(), py::arg(), py::arg("is_gradient"));
  py::class_<Gates>(module, "Gates", py::module_local())
      .def(py::init<const py::list&, bool>())
      .def("take_inputs", &Gates::take_inputs)
      .def("finish", &Gates::finish);
}

}  // namespace tenter::python
