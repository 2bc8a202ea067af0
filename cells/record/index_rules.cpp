// Rules for operators that take indices. One out of range is a fault of the call; the kernels only
// keep it from reading astray.
#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;
using ir::Expr;

// As it broadcasts to `shape`.
Expr checked_indices(OperatorCall& call, const at::Tensor& index, const Shape& shape,
                     int64_t size) {
  if (index.scalar_type() != at::kLong && index.scalar_type() != at::kInt) {
    call.refuse(c10::str("with indices of dtype ", index.scalar_type()));
  }
  Tracer& tracer = call.tracer();
  const Expr value = tracer.read(index, shape);
  tracer.expect(Ge(value, call.number(0)) * Lt(value, call.number(tracer.checked_width(size))),
                Fault::kIndex);
  return call.builder().broadcast(value, static_cast<int>(shape.width()));
}

// Rows of a real tensor: the result has the axes of `index`, and then the table's other ones.
at::Tensor look_up(OperatorCall& call, const at::Tensor& table, const at::Tensor& index) {
  Tracer& tracer = call.tracer();
  Shape shape = call.shape_of(index);
  const Expr indices = checked_indices(call, index, shape, table.size(0));
  shape.sizes.append(table.sizes().begin() + 1, table.sizes().end());
  tracer.checked_width(shape.width());
  const Expr source = tracer.table(table);
  const auto rows = static_cast<int>(table.size(0));
  const Expr value = call.builder().gather(source, indices, {rows, source.width() / rows});
  tracer.expect_in_range(value, table.scalar_type());
  return tracer.make(value, shape, table.scalar_type());
}

at::Tensor index_select(OperatorCall& call, const at::Tensor& x, int64_t dim,
                        const at::Tensor& index) {
  Tracer& tracer = call.tracer();
  if (index.dim() > 1 || x.dim() == 0) call.refuse("with these ranks");
  if (!tracer.is_symbol(x)) {
    return look_up(call, x.movedim(dim, 0), index.reshape(-1)).movedim(0, dim).contiguous();
  }
  const Shape& shape = tracer.shape_of(x);
  dim = call.row_axis(shape, dim);
  if (tracer.is_symbol(index) && tracer.batch() > 1) call.refuse("with the indices of all rows");
  const ir::Along along = shape.along(dim);
  const Shape picks{{along.outer(static_cast<int>(shape.width())), index.numel()}};
  const Shape result = shape.resized(dim, index.numel());
  tracer.checked_width(result.width());
  return tracer.make(call.builder().gather(
                         tracer.read(x), checked_indices(call, index, picks, along.length), along),
                     result, x.scalar_type());
}

// The tensors of gather or scatter, with the indexed axis last and the others cut to the index's.
struct Lines {
  Lines(OperatorCall& call, std::initializer_list<at::Tensor> tensors)
      : dim(at::maybe_wrap_dim(call["dim"].toInt(), call.self().dim())),
        index(call.tensor("index").movedim(dim, -1)) {
    for (const at::Tensor& tensor : tensors) {
      if (!tensor.defined()) continue;
      if (tensor.dim() != index.dim() || tensor.dim() == 0) call.refuse("with these ranks");
      at::Tensor& line = lines.emplace_back(tensor.movedim(dim, -1));
      for (int64_t axis = 0; axis + 1 < line.dim(); ++axis) {
        if (line.size(axis) != index.size(axis)) line = line.narrow(axis, 0, index.size(axis));
      }
    }
    const auto symbol = std::ranges::find_if(
        lines, [&](const at::Tensor& x) { return call.tracer().is_symbol(x); });
    picks = call.shape_of(symbol == lines.end() ? index : *symbol);
    call.row_axis(picks, -1);
    picks.sizes.back() = index.size(-1);
    whole = picks.resized(picks.rank() - 1, lines[0].size(-1));
    indices = checked_indices(call, index, picks, lines[0].size(-1));
  }

  ir::Along along() const { return whole.along(whole.rank() - 1); }

  int64_t dim;
  at::Tensor index;
  Tensors lines;
  Shape picks, whole;
  Expr indices;
};

Expr read_whole(OperatorCall& call, const at::Tensor& tensor, const Shape& shape) {
  const Expr value = call.tracer().read(tensor, shape);
  if (!call.tracer().is_symbol(tensor)) call.tracer().expect_in_range(value, tensor.scalar_type());
  return call.builder().broadcast(value, static_cast<int>(shape.width()));
}

IValue gather(OperatorCall& call) {
  if (call["sparse_grad"].toBool()) call.refuse("with a sparse gradient");
  const Lines in(call, {call.self()});
  const Expr value =
      call.builder().gather(read_whole(call, in.lines[0], in.whole), in.indices, in.along());
  return call.tracer()
      .make(value, in.picks, call.self().scalar_type())
      .movedim(-1, in.dim)
      .contiguous();
}

IValue scatter(OperatorCall& call) {
  if (!call["reduce"].isNone()) call.refuse("with a reduction; use scatter_add");
  const at::Tensor source = call.tensor("src");
  const Lines in(call, {call.self(), source});
  const at::ScalarType dtype = call.self().scalar_type();
  if (in.lines[0].numel() != call.self().numel()) call.refuse("into a part of a tensor");
  const auto scattered = [&](Expr values) {
    return call.builder().scatter(call.builder().broadcast(values, in.indices.width()), in.indices,
                                  in.along(), static_cast<int>(in.whole.width()));
  };
  const Expr old = read_whole(call, in.lines[0], in.whole);
  Expr fresh;
  if (source.defined()) {
    if (source.scalar_type() != dtype) call.refuse("in mixed dtypes");
    fresh = scattered(read_whole(call, in.lines[1].narrow(-1, 0, in.index.size(-1)), in.picks));
  } else {
    fresh = cast(call.tracer(), call.tracer().scalar(call["value"].toScalar().toDouble()),
                 at::kDouble, dtype);
  }
  Expr value;
  if (call.name() == "scatter_add") {
    if (!c10::isFloatingType(dtype) && in.index.size(-1) > 1) call.refuse("of several integers");
    value = dtype == at::kBool ? Maximum(old, fresh) : old + fresh;
    call.tracer().expect_in_range(value, dtype);
  } else {
    if (source.defined() && in.index.size(-1) > 1)
      call.refuse("with several indices, which may be equal");
    value = Where(scattered(call.number(1)), fresh, old);
  }
  return call.tracer().make(value, in.whole, dtype).movedim(-1, in.dim).contiguous();
}

IValue embedding(OperatorCall& call) {
  if (call["scale_grad_by_freq"].toBool() || call["sparse"].toBool())
    call.refuse("with this gradient");
  const at::Tensor& table = call.self();
  const at::Tensor tokens = call.tensor("indices");
  if (table.dim() != 2 || call.tracer().is_symbol(table)) call.refuse("with this table");
  const at::Tensor rows = look_up(call, table, tokens);
  const int64_t padding = call["padding_idx"].toInt();
  return padding < 0 ? rows : at::where(tokens.eq(padding).unsqueeze(-1), rows.detach(), rows);
}

IValue one_hot(OperatorCall& call) {
  const at::Tensor& index = call.self();
  const int64_t classes = call["num_classes"].toInt();
  if (classes < 1) call.refuse("without a number of classes");
  checked_indices(call, index, call.shape_of(index), classes);
  Shape shape = call.shape_of(index);
  shape.sizes.push_back(classes);
  const Expr each = call.tracer().read(index.unsqueeze(-1), shape);
  const auto length = static_cast<int>(classes);
  const Expr positions = call.builder().view(call.builder().iota(length),
                                             {0, {{each.width() / length, 0}, {length, 1}}});
  return call.tracer().make(Eq(each, positions), shape, at::kLong);
}

bool counts_the_rows(const OperatorCall& call, const at::Tensor& index) {
  // On a GPU, a look would make the host wait.
  return !call.tracer().is_symbol(index) && index.is_cpu() && index.dim() == 1 &&
         index.scalar_type() == at::kLong && index.equal(at::arange(call.tracer().batch()));
}

at::Tensor wrapped(OperatorCall& call, const at::Tensor& index, int64_t size) {
  if (index.scalar_type() != at::kLong && index.scalar_type() != at::kInt) {
    call.refuse("with a mask, whose result depends on the data");
  }
  return at::where(index < 0, index + size, index);
}

// The axes of `picks` take the place of `dim`.
at::Tensor index_along(OperatorCall& call, const at::Tensor& x, int64_t dim,
                       const at::Tensor& picks) {
  at::DimVector sizes(x.sizes());
  sizes.insert(sizes.erase(sizes.begin() + dim), picks.sizes().begin(), picks.sizes().end());
  return index_select(call, x, dim, picks.reshape(-1)).view(sizes);
}

// x[:, index], table[index], table[rows, columns], and x[arange(batch), index].
IValue index(OperatorCall& call) {
  const at::Tensor& x = call.self();
  std::vector<std::pair<int64_t, at::Tensor>> given;
  for (int64_t dim = 0; const IValue& item : call["indices"].toListRef()) {
    if (item.isTensor() && item.toTensor().defined()) given.emplace_back(dim, item.toTensor());
    ++dim;
  }
  if (given.empty() || given.size() > 2) call.refuse("with so many indices");
  const int64_t dim = given.back().first;
  const int64_t size = x.size(dim);
  const at::Tensor picks = wrapped(call, given.back().second, size);
  at::Tensor result;
  if (given.size() == 1) {
    result = index_along(call, x, dim, picks);
  } else if (given[0].first != dim - 1) {
    call.refuse("with two indices whose axes are not neighbours");
  } else if (dim == 1 && picks.dim() == 1 && x.size(0) == call.tracer().batch() &&
             counts_the_rows(call, given[0].second)) {
    at::DimVector column(x.dim(), 1);
    column[0] = picks.size(0);
    at::DimVector sizes(x.sizes());
    sizes[1] = 1;
    result = x.gather(1, picks.to(at::kLong).view(column).expand(sizes)).squeeze(1);
  } else {
    const at::Tensor rows = wrapped(call, given[0].second, x.size(dim - 1)).to(at::kLong);
    // A column out of range must not reach into another row.
    const at::Tensor flat =
        at::where(picks.ge(0).logical_and(picks.lt(size)), rows * size + picks, -1);
    result = index_along(call, x.flatten(dim - 1, dim), dim - 1, flat);
  }
  if (call.tracer().is_symbol(result) && result.dim() > 2)
    call.tracer().symbols().doubt_layout(result);
  return result;
}

}  // namespace

void add_index_rules(Rules& rules) {
  rules["index_select"] = [](OperatorCall& call) {
    return index_select(call, call.self(), call["dim"].toInt(), call.tensor("index"));
  };
  rules["gather"] = gather;
  add_rule(rules, {"scatter", "scatter_add"}, scatter);
  rules["embedding"] = embedding;
  rules["one_hot"] = one_hot;
  rules["index"] = index;
}

}  // namespace tenter::record
