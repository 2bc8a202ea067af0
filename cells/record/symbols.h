// The symbols of a recording. As real tensors do, they are strided views of storages: a view sees
// later writes to its base, and the base sees writes to the view.
#pragma once

#include <ATen/core/Tensor.h>
#include <absl/container/flat_hash_map.h>

#include <deque>
#include <vector>

#include "cells/ir/builder.h"
#include "cells/record/shape.h"

namespace tenter::record {

class Tracer;

// Whether LibTorch lays a tensor out as its symbol is. If not, reshape() or contiguous() could copy
// there and not here, or the reverse, which a later write would show.
enum class Layout : uint8_t {
  kKnown,
  kAsArguments,  // It does if the input and state lie in the order of their axes.
  kUnknown,
};

class Symbols {
 public:
  static constexpr const char* kUnknownLayout =
      "the step writes in place to a shared tensor whose layout is not certain, as after einsum or "
      "with a transposed input or state; write to its clone(MemoryFormat::Contiguous)";

  explicit Symbols(Tracer& tracer) : tracer_(tracer) {
    constexpr int kUsualSymbols = 28;
    storages_.reserve(kUsualSymbols);
    numbers_.reserve(kUsualSymbols);
  }

  bool contains(const at::Tensor& tensor) const {
    return numbers_.contains(tensor.unsafeGetTensorImpl());
  }
  // In the order in which they were made.
  size_t size() const { return symbols_.size(); }
  const at::Tensor& operator[](size_t number) const { return symbols_[number].tensor; }

  const Shape& shape_of(const at::Tensor& symbol) { return find(symbol).place.shape; }
  // As it broadcasts to `shape`. Of a complex one, the real or the imaginary part.
  ir::Expr read(const at::Tensor& symbol, const Shape& shape, bool imaginary = false);

  // For a survey: one whose rows are not known, because an operation has mixed them.
  at::Tensor make_unplaced(at::IntArrayRef sizes, at::ScalarType dtype);
  bool is_unplaced(const at::Tensor& symbol) { return !storage_of(symbol).value; }

  // Contiguous, on a storage of its own.
  at::Tensor make(ir::Expr value, ir::Expr imaginary, const Shape& shape, at::ScalarType dtype);
  // A tensor on the meta device with a symbol's sizes, strides and offset, to take views of.
  at::Tensor geometry_of(const at::Tensor& symbol);
  // The same view of the symbol. Undefined if it does not keep the rows of the batch apart.
  at::Tensor view(const at::Tensor& symbol, const at::Tensor& geometry);
  // As Tensor::narrow(), along an axis that is not the batch's.
  at::Tensor narrow(const at::Tensor& symbol, int64_t dim, int64_t first, int64_t length);
  at::Tensor detach(const c10::TensorImpl* symbol);

  void write(const at::Tensor& target, ir::Expr value, ir::Expr imaginary);
  // For `sum = torch::zeros(...); sum += h`. The tensor and its views lose their data.
  void turn_into_symbol(const at::Tensor& real, const Shape& shape);
  // Gives it a contiguous storage of its own, with this value. Its views do not follow.
  void rebind(const at::Tensor& symbol, ir::Expr value);
  // `reason` is what a write to its storage would then be refused with.
  void forbid_writes(const at::Tensor& symbol, const char* reason);
  Layout layout_of(const at::Tensor& symbol) { return storage_of(symbol).layout; }
  void doubt_layout(const at::Tensor& symbol, Layout layout = Layout::kUnknown) {
    storage_of(symbol).layout = layout;
  }
  // `copy` may be the result of a reshape() that is a view in LibTorch.
  void note_possible_view(const at::Tensor& copy, const at::Tensor& source);
  // Whether a write would mean something else if the input or state had its axes in another order.
  bool relies_on_layout_of_arguments() const { return relies_on_arguments_; }

  // Whether something else that is still held shares its storage.
  bool is_aliased(const at::Tensor& symbol) { return has_other_views(find(symbol)); }
  // False unless both are symbols.
  bool share_storage(const at::Tensor& a, const at::Tensor& b) {
    return contains(a) && contains(b) && find(a).storage == find(b).storage;
  }
  int storage_count() const { return static_cast<int>(storages_.size()); }

  // Refuses gradient hooks, and gradients that the step has asked for.
  void check_autograd_was_left_alone();
  // Whether anything but this object still holds one.
  bool any_kept();
  bool any_held_from(size_t first) const;
  // Those from number `first` on, if they are kept, were kept by a backward that runs again anyway.
  void excuse_from(size_t first);

 private:
  // A write gives it a new value.
  struct Storage {
    ir::Expr value, imaginary;
    int64_t inner = 0;  // As in place_view().
    bool has_history = true;
    Layout layout = Layout::kKnown;
    bool may_be_shared = false;
    const char* write_refusal = nullptr;
  };

  struct Symbol {
    at::Tensor tensor;
    int storage;
    Placement place;
    bool detached = false;
    // The alias that it is a view of, as autograd sees it. 0 for the storage's first tensor.
    size_t alias = 0;
    bool excused = false;
  };

  Symbol& find(const c10::TensorImpl* impl);
  Symbol& find(const at::Tensor& symbol) { return find(symbol.unsafeGetTensorImpl()); }
  Storage& storage_of(const at::Tensor& symbol) { return storages_[find(symbol).storage]; }
  at::Tensor add(Symbol symbol);
  at::Tensor add_view(const Symbol& base, at::Tensor tensor, Placement place);
  bool has_other_views(const Symbol& symbol) const;
  void reattach(const Symbol& written);
  ir::Expr overwritten(ir::Expr old, const Symbol& symbol, ir::Expr value);
  static void set_requires_grad(const Symbol& symbol);

  Tracer& tracer_;
  bool relies_on_arguments_ = false;
  std::vector<Storage> storages_;
  std::deque<Symbol> symbols_;
  absl::flat_hash_map<const c10::TensorImpl*, size_t> numbers_;
};

}  // namespace tenter::record
