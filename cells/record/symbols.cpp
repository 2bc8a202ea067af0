#include "cells/record/symbols.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/strides.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <ranges>

#include "cells/ir/arrange.h"
#include "cells/record/symbolic_tensor.h"
#include "cells/record/tracer.h"

namespace tenter::record {
namespace {

// The table's, the caller's, and that of the call's stack.
constexpr size_t kHandlesOfASoleTarget = 3;

bool is_known_to_python(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj() != nullptr;
}

// By anything but the table. A tensor's Python object lives as long as the tensor, used or not.
bool is_held(const at::Tensor& tensor) {
  const bool is_idle = tensor.unsafeGetTensorImpl()->pyobj_slot()->has_unique_reference();
  return tensor.use_count() > (is_idle ? 2 : 1);
}

// Its type depends on the version of LibTorch.
bool was_ever_set(const auto& weak) {
  if constexpr (requires { weak._unsafe_get_target(); }) {
    return weak._unsafe_get_target() != nullptr;
  } else {
    return std::remove_cvref_t<decltype(weak)>().owner_before(weak);
  }
}

// Symbols have no history, so autograd would find no path between them and say nothing.
bool autograd_has_asked_for(const at::Tensor& symbol) {
  const torch::autograd::AutogradMeta* meta = torch::autograd::impl::get_autograd_meta(symbol);
  return meta != nullptr && was_ever_set(meta->grad_accumulator_);
}

// `middle` from column `first` on, and `outside` around it.
ir::Expr spliced(ir::Expr outside, int first, ir::Expr middle) {
  ir::Builder& builder = *outside.builder;
  const int end = first + middle.width();
  std::vector<ir::Expr> pieces;
  if (first > 0) pieces.push_back(builder.slice(outside, 0, first));
  pieces.push_back(middle);
  if (end < outside.width()) pieces.push_back(builder.slice(outside, end, outside.width() - end));
  return builder.cat(pieces);
}

}  // namespace

Symbols::Symbol& Symbols::find(const c10::TensorImpl* impl) {
  const auto found = numbers_.find(impl);
  if (found == numbers_.end())
    tracer_.refuse("the step uses a tensor that an earlier recording made");
  return symbols_[found->second];
}

// True of more tensors than in a plain loop, so that a custom autograd function or a gradient hook
// that any step would use shows up in this one.
void Symbols::set_requires_grad(const Symbol& symbol) {
  const at::Tensor& tensor = symbol.tensor;
  if (at::GradMode::is_enabled() && !symbol.detached &&
      (tensor.is_floating_point() || tensor.is_complex())) {
    tensor.set_requires_grad(true);
  }
}

at::Tensor Symbols::add(Symbol symbol) {
  set_requires_grad(symbol);
  numbers_.emplace(symbol.tensor.unsafeGetTensorImpl(), symbols_.size());
  return symbols_.emplace_back(std::move(symbol)).tensor;
}

at::Tensor Symbols::make(ir::Expr value, ir::Expr imaginary, const Shape& shape,
                         at::ScalarType dtype) {
  storages_.push_back({.value = value,
                       .imaginary = imaginary,
                       .inner = shape.inner(),
                       .has_history = !tracer_.grad_is_paused()});
  const at::DimVector sizes = shape.whole(tracer_.batch());
  return add(
      {make_symbolic_tensor(sizes, c10::contiguous_strides(sizes), 0, dtype, tracer_.device()),
       storage_count() - 1, Placement::dense(shape)});
}

at::Tensor Symbols::make_unplaced(at::IntArrayRef sizes, at::ScalarType dtype) {
  storages_.emplace_back();
  return add(
      {make_symbolic_tensor(sizes, c10::contiguous_strides(sizes), 0, dtype, tracer_.device()),
       storage_count() - 1});
}

at::Tensor Symbols::geometry_of(const at::Tensor& symbol) {
  at::Tensor geometry = at::detail::empty_meta({storage_of(symbol).value.width() * tracer_.batch()},
                                               symbol.scalar_type());
  geometry.unsafeGetTensorImpl()->set_sizes_and_strides(symbol.sizes(), symbol.strides(),
                                                        symbol.storage_offset());
  return geometry;
}

at::Tensor Symbols::view(const at::Tensor& symbol, const at::Tensor& geometry) {
  const Symbol& base = find(symbol);
  std::optional<Placement> place =
      place_view(geometry.sizes(), geometry.strides(), geometry.storage_offset(), tracer_.batch(),
                 storages_[base.storage].inner);
  if (!place) return {};
  tracer_.checked_width(place->shape.width());
  if (!has_transpose(place->map())) return {};
  return add_view(
      base,
      make_symbolic_tensor(geometry.sizes(), geometry.strides(), geometry.storage_offset(),
                           symbol.scalar_type(), tracer_.device()),
      *std::move(place));
}

at::Tensor Symbols::narrow(const at::Tensor& symbol, int64_t dim, int64_t first, int64_t length) {
  const Symbol& base = find(symbol);
  at::DimVector sizes(symbol.sizes());
  Placement place = base.place;
  sizes[dim] = place.shape.sizes[dim] = length;
  place.offset += first * place.strides[dim];
  return add_view(base,
                  make_symbolic_tensor(sizes, symbol.strides(),
                                       symbol.storage_offset() + (first * symbol.stride(dim)),
                                       symbol.scalar_type(), tracer_.device()),
                  std::move(place));
}

at::Tensor Symbols::add_view(const Symbol& base, at::Tensor tensor, Placement place) {
  const bool is_paused = tracer_.grad_is_paused();
  return add({std::move(tensor), base.storage, std::move(place), base.detached || is_paused,
              is_paused ? size() : base.alias});
}

at::Tensor Symbols::detach(const c10::TensorImpl* symbol) {
  Symbol alias = find(symbol);
  alias.tensor = make_symbolic_tensor(symbol->sizes(), symbol->strides(), symbol->storage_offset(),
                                      symbol->dtype().toScalarType(), tracer_.device());
  alias.detached = true;
  alias.alias = size();
  return add(std::move(alias));
}

ir::Expr Symbols::read(const at::Tensor& symbol, const Shape& shape, bool imaginary) {
  const Symbol& found = find(symbol);
  if (!storages_[found.storage].value) throw Tracer::Stop();  // A survey has noted why.
  const Shape& own = found.place.shape;
  if (tracer_.batch() > 1 && (own.batch.dim - own.rank() != shape.batch.dim - shape.rank() ||
                              own.batch.inner != shape.batch.inner)) {
    tracer_.refuse(
        c10::str("a tensor of shape ", symbol.sizes(), " is broadcast across the batch's rows"));
  }
  Storage& storage = storages_[found.storage];
  if (tracer_.functions().is_in_backward_of(found.storage)) {
    storage.write_refusal = CustomFunctions::kWritesWhatItSaved;
  }
  ir::Builder& builder = tracer_.builder();
  const ir::Expr whole = imaginary ? storage.imaginary : storage.value;
  return builder.view(found.detached ? builder.detach(whole) : whole, found.place.map(shape.sizes));
}

bool Symbols::has_other_views(const Symbol& symbol) const {
  return std::ranges::any_of(symbols_, [&](const Symbol& other) {
    return &other != &symbol && other.storage == symbol.storage && is_held(other.tensor);
  });
}

ir::Expr Symbols::overwritten(ir::Expr old, const Symbol& symbol, ir::Expr value) {
  ir::Builder& builder = tracer_.builder();
  const ir::IndexMap map = symbol.place.map();
  if (std::ranges::count(map.axes(), 0, &ir::Axis::stride) > 0) {
    tracer_.refuse("the step writes in place to an expanded tensor");
  }
  ir::Expr middle = transpose_view(builder.broadcast(value, map.width()), map);
  if (middle.width() > map.width()) {
    middle = Where(transpose_view(ir::filled(builder, 1, map.width()), map), middle,
                   builder.slice(old, map.lowest(), middle.width()));
  }
  return spliced(old, map.lowest(), middle);
}

// Autograd would not see the write in the storage's other aliases. With none left, this one is a
// new tensor, as is the result of torch::zeros_like() and its kin.
void Symbols::reattach(const Symbol& written) {
  for (Symbol& other : symbols_) {
    if (other.storage != written.storage) continue;
    if (other.alias == written.alias) {
      other.detached = false;
      set_requires_grad(other);
    } else if (is_held(other.tensor)) {
      tracer_.refuse("the step writes in place through data() or detach()");
    }
  }
  Storage& storage = storages_[written.storage];
  storage.value = tracer_.builder().detach(storage.value);
  if (storage.imaginary) storage.imaginary = tracer_.builder().detach(storage.imaginary);
}

void Symbols::write(const at::Tensor& target, ir::Expr value, ir::Expr imaginary) {
  Symbol& written = find(target);
  Storage& storage = storages_[written.storage];
  if (storage.write_refusal != nullptr) tracer_.refuse(storage.write_refusal);
  // Any number of Python's variables count as one handle.
  if (storage.layout != Layout::kKnown &&
      (storage.may_be_shared || target.use_count() > kHandlesOfASoleTarget ||
       is_known_to_python(target) || has_other_views(written))) {
    if (storage.layout == Layout::kUnknown) tracer_.refuse(kUnknownLayout);
    relies_on_arguments_ = true;
  }
  if (tracer_.grad_is_paused()) {
    if (storage.has_history)
      tracer_.refuse(
          "the step writes in place under NoGradGuard, or a custom autograd::Function to its "
          "argument");
  } else {
    if (written.detached) reattach(written);
    storage.has_history = true;
  }
  storage.value = overwritten(storage.value, written, value);
  if (imaginary) storage.imaginary = overwritten(storage.imaginary, written, imaginary);
  tracer_.checked_width(storage.value.width());
  set_requires_grad(written);
}

void Symbols::rebind(const at::Tensor& symbol, ir::Expr value) {
  Symbol& found = find(symbol);
  const Storage old = storages_[found.storage];
  if (!old.value) throw Tracer::Stop();
  found.storage = storage_count();
  found.place = Placement::dense(found.place.shape);
  found.detached = false;
  storages_.push_back({.value = value,
                       .inner = found.place.shape.inner(),
                       .layout = symbol.is_contiguous() ? old.layout : Layout::kUnknown,
                       .write_refusal = old.write_refusal});
  const at::DimVector sizes(symbol.sizes());
  symbol.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, c10::contiguous_strides(sizes), 0);
}

void Symbols::note_possible_view(const at::Tensor& copy, const at::Tensor& source) {
  Storage& original = storage_of(source);
  Storage& other = storage_of(copy);
  other.layout = std::max(other.layout, original.layout);
  other.may_be_shared = original.may_be_shared = true;
}

void Symbols::forbid_writes(const at::Tensor& symbol, const char* reason) {
  if (!contains(symbol)) return tracer_.real_tensors().freeze(symbol);
  const char*& refusal = storage_of(symbol).write_refusal;
  if (refusal == nullptr) refusal = reason;
}

void Symbols::turn_into_symbol(const at::Tensor& real, const Shape& shape) {
  const Unrecorded unrecorded;
  const Tensors views = tracer_.real_tensors().all_views_of(real);
  const auto covers = [](const at::Tensor& each) {
    return each.is_contiguous() && each.nbytes() == each.storage().nbytes();
  };
  const auto base = std::ranges::find_if(views, covers);
  if (base == views.end() || real.is_complex() || !tracer_.holds(real.scalar_type())) {
    tracer_.refuse(
        "the step writes in place to a tensor that it did not make, or has already used");
  }
  const int64_t batch = tracer_.batch();
  const int64_t inner =
      batch == 1 ? base->numel() : real.stride(shape.batch.dim) * shape.batch.inner;
  std::vector<Placement> places;
  for (const at::Tensor& each : views) {
    if (has_gradient_hook(each)) tracer_.refuse(Tracer::kGradientHook);
    std::optional<Placement> place;
    if (inner > 0 && base->numel() % (batch * inner) == 0) {
      place = place_view(each.sizes(), each.strides(), each.storage_offset(), batch, inner);
    }
    if (!place || place->shape.width() == 0 || !has_transpose(place->map())) {
      tracer_.refuse("the step writes in place to a tensor whose views do not keep the rows apart");
    }
    places.push_back(*std::move(place));
  }

  const Shape& whole = places[base - views.begin()].shape;
  const ir::Expr first = tracer_.read(base->clone(), whole);
  tracer_.expect_in_range(first, real.scalar_type());
  storages_.push_back({.value = tracer_.builder().broadcast(first, static_cast<int>(whole.width())),
                       .inner = inner,
                       .has_history = base->requires_grad()});
  for (size_t i = 0; i < views.size(); ++i) {
    c10::TensorImpl* impl = views[i].unsafeGetTensorImpl();
    impl->set_autograd_meta(nullptr);
    impl->release_storage_and_set_meta_custom_data_ptr_error_msg_("a recorded tensor has no data");
    add({views[i], storage_count() - 1, std::move(places[i])});
  }
}

void Symbols::check_autograd_was_left_alone() {
  for (const Symbol& symbol : symbols_) {
    if (has_gradient_hook(symbol.tensor)) tracer_.refuse(Tracer::kGradientHook);
  }
  for (const Symbol& symbol : symbols_) {
    if (autograd_has_asked_for(symbol.tensor)) tracer_.refuse(Tracer::kRunsAutograd);
  }
}

void Symbols::excuse_from(size_t first) {
  for (size_t number = first; number < size(); ++number) symbols_[number].excused = true;
}

bool Symbols::any_kept() {
  // Gradient hooks and custom functions hold on to tensors too.
  for (const Symbol& symbol : symbols_)
    symbol.tensor.unsafeGetTensorImpl()->set_autograd_meta(nullptr);
  return any_held_from(0);
}

bool Symbols::any_held_from(size_t first) const {
  return std::ranges::any_of(symbols_ | std::views::drop(first), [](const Symbol& symbol) {
    return !symbol.excused && is_held(symbol.tensor);
  });
}

}  // namespace tenter::record
