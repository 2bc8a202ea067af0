#include "python/binding/pure_step.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/Size.h>
#include <torch/csrc/autograd/python_variable.h>

#include <algorithm>
#include <bit>

namespace tenter::python {
namespace {

// A walk of more would take about as long as a recording.
constexpr size_t kMostObjects = 512;
constexpr size_t kMostCodes = 4096;

struct Code {
  py::object code;  // Holding it keeps its address its own.
  int64_t number;   // Never given to another.
  bool is_pure;
  py::tuple globals, attributes;
};

struct PurityRules {
  py::object names_of_pure_code;
  py::tuple pure_objects;
  py::tuple tensor_classes, operator_methods;
  py::frozenset unread_class_entries;
  py::object torch = py::module_::import("torch");
  py::object partial = py::module_::import("functools").attr("partial");
  py::object apply = torch.attr("autograd").attr("Function").attr("apply");
  absl::flat_hash_set<PyObject*> pure_addresses;
  absl::flat_hash_map<PyObject*, std::shared_ptr<const Code>> codes;
  int64_t codes_judged = 0;
};

// Never freed, since the interpreter may be gone by then. The GIL guards it.
PurityRules* rules = nullptr;

void set_purity_rules(py::object names_of_pure_code, py::tuple pure_objects,
                      py::tuple tensor_classes, py::tuple operator_methods,
                      py::frozenset unread_class_entries) {
  rules = new PurityRules{std::move(names_of_pure_code), std::move(pure_objects),
                          std::move(tensor_classes), std::move(operator_methods),
                          std::move(unread_class_entries)};
  for (const py::handle each : rules->pure_objects) rules->pure_addresses.insert(each.ptr());
}

// Each method says whether all that it has met is pure. Names count too, since str() shows them.
// NOLINTBEGIN(misc-no-recursion): kMostObjects bounds it.
class Walk {
 public:
  bool cover(py::handle root) {
    seen_.reserve(held_.capacity());
    if (!visit(root)) return false;
    // Operators call these without naming them, and a library may have replaced one.
    for (const py::handle type : rules->tensor_classes) {
      const py::handle entries = reinterpret_cast<PyTypeObject*>(type.ptr())->tp_dict;
      namespaces_.push_back({py::reinterpret_borrow<py::object>(entries)});
      if (!visit_entries(entries, rules->operator_methods)) return false;
    }
    // An attribute that any of the codes names may be asked of any of the modules.
    for (bool is_done = false; !std::exchange(is_done, true);) {
      // NOLINTNEXTLINE(modernize-loop-convert): both lists grow.
      for (size_t i = 0; i < namespaces_.size(); ++i) {
        while (namespaces_[i].codes_done < codes_.size()) {
          is_done = false;
          const py::tuple& names = codes_[namespaces_[i].codes_done++]->attributes;
          if (!visit_entries(namespaces_[i].entries, names)) return false;
        }
      }
    }
    return true;
  }

  // Then other threads may have run in the middle of it.
  bool has_run_python() const { return has_run_python_; }
  PureStep result() && { return std::move(step_); }

 private:
  // Every description starts with one, so no two objects share theirs.
  enum Tag : uint8_t { kAbsent, kPureObject, kSeen, kTyped, kEnd };

  struct Namespace {
    py::object entries;
    size_t codes_done = 0;
  };

  static int64_t address(const void* object) { return reinterpret_cast<int64_t>(object); }

  bool add(auto... words) {
    (step_.words.push_back(static_cast<int64_t>(words)), ...);
    return true;
  }

  bool visit(py::handle handle) {
    PyObject* const item = handle.ptr();
    if (item == nullptr) return add(kAbsent);
    if (rules->pure_addresses.contains(item)) return add(kPureObject, address(item));
    if (++objects_ > kMostObjects) return false;
    // Even of equal numbers or tuples, a step can ask whether they are one object.
    const auto [seen, is_new] = seen_.try_emplace(item, std::ssize(held_));
    if (!is_new) return add(kSeen, seen->second);
    held_.push_back(py::reinterpret_borrow<py::object>(item));
    add(kTyped, address(Py_TYPE(item)));
    if (PyFloat_CheckExact(item)) return add(std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(item)));
    if (PyLong_CheckExact(item)) {
      int overflow = 0;
      return add(PyLong_AsLongLongAndOverflow(item, &overflow)) && overflow == 0;
    }
    if (PyUnicode_CheckExact(item)) return add(PyObject_Hash(item));
    if (THPDevice_Check(item)) {
      const auto device = handle.cast<at::Device>();
      return add(device.type(), device.index());
    }
    if (PyTuple_CheckExact(item) || THPSize_Check(item)) return visit_items(handle);
    return visit_changeable(handle);
  }

  bool visit_changeable(py::handle handle) {
    PyObject* const item = handle.ptr();
    const PyTypeObject* const type = Py_TYPE(item);
    if (THPVariable_CheckExact(item)) {
      step_.tensors.push_back(THPVariable_Unpack(item));
      return PyDict_GET_SIZE(dict_of(handle).ptr()) == 0;
    }
    if (PyList_CheckExact(item)) return visit_items(handle);
    if (PyDict_CheckExact(item)) return visit_dict(handle);
    if (PyCell_Check(item)) return visit(PyCell_GET(item));
    if (PyFunction_Check(item)) return visit_function(*reinterpret_cast<PyFunctionObject*>(item));
    if (PyMethod_Check(item))
      return visit(PyMethod_GET_FUNCTION(item)) && visit(PyMethod_GET_SELF(item));
    // Newer versions of torch have Function.apply in C.
    if (PyCFunction_Check(item) && PyCFunction_Check(rules->apply.ptr())) {
      return PyCFunction_GET_FUNCTION(item) == PyCFunction_GET_FUNCTION(rules->apply.ptr()) &&
             visit(PyCFunction_GET_SELF(item));
    }
    if (type == &PyStaticMethod_Type || type == &PyClassMethod_Type)
      return visit(handle.attr("__func__"));
    if (py::type::handle_of(handle).is(rules->partial)) {
      return visit(handle.attr("func")) && visit(handle.attr("args")) &&
             visit(handle.attr("keywords")) && visit_dict(dict_of(handle));
    }
    if (PyModule_CheckExact(item)) {
      const py::object entries = dict_of(handle);
      namespaces_.push_back({entries});
      // That of torch only imports submodules, which then are among its entries.
      return (handle.is(rules->torch) || !entries.contains("__getattr__")) &&
             visit(PyDict_GetItemString(entries.ptr(), "__name__"));
    }
    return PyType_Check(item) && visit_class(*reinterpret_cast<PyTypeObject*>(item));
  }

  static py::object dict_of(py::handle owner) {
    PyObject* const dict = PyObject_GenericGetDict(owner.ptr(), nullptr);
    if (dict == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(dict);
  }

  bool visit_items(py::handle sequence) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(sequence.ptr()); ++i) {
      if (++objects_ > kMostObjects || !visit(PySequence_Fast_GET_ITEM(sequence.ptr(), i)))
        return false;
    }
    return add(kEnd);
  }

  bool visit_dict(py::handle dict, const py::frozenset* unread = nullptr) {
    for (const auto [key, value] : py::reinterpret_borrow<py::dict>(dict)) {
      if (unread != nullptr && unread->contains(key)) continue;
      const auto held = py::reinterpret_borrow<py::object>(value);
      if (!visit(key) || !visit(held)) return false;
    }
    return add(kEnd);
  }

  // Most names are in none of the namespaces, so only those that are take room.
  bool visit_entries(py::handle entries, const py::tuple& names) {
    for (const py::handle name : names) {
      PyObject* const value = PyDict_GetItemWithError(entries.ptr(), name.ptr());
      if (value != nullptr && !(visit(name) && visit(value))) return false;
    }
    return add(kEnd);
  }

  bool visit_class(PyTypeObject& type) {
    return PyType_HasFeature(&type, Py_TPFLAGS_HEAPTYPE) != 0 &&
           rules->pure_addresses.contains(reinterpret_cast<PyObject*>(Py_TYPE(&type))) &&
           visit(reinterpret_cast<PyHeapTypeObject&>(type).ht_qualname) && visit(type.tp_bases) &&
           visit_dict(type.tp_dict, &rules->unread_class_entries);
  }

  bool visit_function(const PyFunctionObject& function) {
    const std::shared_ptr<const Code> code = judge(function.func_code);
    if (!code->is_pure || !PyDict_CheckExact(function.func_globals) ||
        !PyDict_CheckExact(function.func_builtins)) {
      return false;
    }
    add(code->number);
    codes_.push_back(code);
    const auto visit_global = [&](py::handle name) {
      PyObject* const own = PyDict_GetItemWithError(function.func_globals, name.ptr());
      return visit(own != nullptr ? own
                                  : PyDict_GetItemWithError(function.func_builtins, name.ptr()));
    };
    const bool has_attributes =
        function.func_dict != nullptr && PyDict_GET_SIZE(function.func_dict) > 0;
    return visit(function.func_qualname) && visit(function.func_closure) &&
           visit(function.func_defaults) && visit(function.func_kwdefaults) &&
           visit(has_attributes ? function.func_dict : nullptr) &&
           std::all_of(code->globals.begin(), code->globals.end(), visit_global);
  }

  std::shared_ptr<const Code> judge(py::handle handle) {
    if (const auto known = rules->codes.find(handle.ptr()); known != rules->codes.end())
      return known->second;
    has_run_python_ = true;
    const py::object names = rules->names_of_pure_code(handle);
    using Names = std::pair<py::tuple, py::tuple>;
    const auto [globals, attributes] = names.is_none() ? Names() : names.cast<Names>();
    Code code{py::reinterpret_borrow<py::object>(handle), ++rules->codes_judged, !names.is_none(),
              globals, attributes};
    // Freeing a code can run a weak reference's callback, which must find the table whole.
    if (rules->codes.size() >= kMostCodes) std::exchange(rules->codes, {}).clear();
    return rules->codes.try_emplace(handle.ptr(), std::make_shared<const Code>(std::move(code)))
        .first->second;
  }

  PureStep step_;
  size_t objects_ = 0;
  bool has_run_python_ = false;
  absl::flat_hash_map<PyObject*, int64_t> seen_;
  absl::InlinedVector<py::object, 64> held_;
  absl::InlinedVector<std::shared_ptr<const Code>, 16> codes_;
  absl::InlinedVector<Namespace, 8> namespaces_;
};
// NOLINTEND(misc-no-recursion)

std::optional<PureStep> describe_pure_step(py::handle root) {
  if (at::impl::torch_function_mode_enabled()) return std::nullopt;
  for (int attempt = 0; attempt < 2; ++attempt) {
    Walk walk;
    if (!walk.cover(root)) break;
    if (!walk.has_run_python()) return std::move(walk).result();
  }
  return std::nullopt;
}

bool is_same_step(const PureStep& one, const std::optional<PureStep>& other) {
  return other && one.words == other->words &&
         std::ranges::equal(one.tensors, other->tensors, &at::Tensor::is_same);
}

}  // namespace

void bind_pure_steps(py::module_& module) {
  py::class_<PureStep>(module, "PureStep", py::module_local()).def("is_same", &is_same_step);
  module.def("set_purity_rules", &set_purity_rules);
  module.def("describe_pure_step", &describe_pure_step);
}

}  // namespace tenter::python
