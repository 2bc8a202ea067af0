#include "cells/loops/plain_tensors.h"

namespace tenter {

bool is_strided(const at::Tensor& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set() - c10::autocast_dispatch_keyset -
                                   c10::autograd_dispatch_keyset_with_ADInplaceOrView -
                                   c10::DispatchKeySet(c10::DispatchKey::Conjugate);
  const c10::DispatchKey key = keys.highestPriorityTypeId();
  return (key == c10::DispatchKey::CPU || key == c10::DispatchKey::CUDA) && tensor.has_storage();
}

bool is_plain(const at::Tensor& tensor) {
  return is_strided(tensor) && !tensor._fw_grad(/*level=*/0).defined();
}

std::optional<std::string> active_dispatch_mode() {
  const c10::DispatchKeySet extra =
      c10::impl::tls_local_dispatch_key_set().included_ - c10::default_included_set;
  if (extra.highestPriorityTypeId() == c10::DispatchKey::Undefined) return std::nullopt;
  return c10::str("the dispatch mode ", extra.highestPriorityTypeId(), " is on");
}

}  // namespace tenter
