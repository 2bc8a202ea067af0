#include "cells/layers/built_in.h"

#include <tenter/cells.h>

#include "cells/layers/stock_cells.h"

namespace tenter::detail {
namespace {

template <class... Types>
bool is_one_of(const Cell& cell) {
  return ((typeid(cell) == typeid(Types)) || ...);
}

}  // namespace

bool is_built_in(const Cell& cell) {
  return is_one_of<LstmStep, GruStep, ElmanStep, cells::StarImpl, cells::LayerNormLSTMImpl,
                   cells::PeepholeLSTMImpl, cells::IndRNNImpl, cells::LiGRUImpl, cells::SLSTMImpl,
                   cells::MinGRUImpl, cells::MambaImpl, cells::MLSTMImpl, cells::LIFImpl>(cell);
}

}  // namespace tenter::detail
