// Routes this thread's ATen calls to a tracer, through a dispatcher fallback.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include "cells/record/symbolic_tensor.h"

namespace tenter::record {

class Tracer;

class Interception {
 public:
  explicit Interception(Tracer& tracer);
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;
  ~Interception();

  static bool is_active();
  // This thread's tracer. Throws if there is none: a symbolic tensor has outlived its recording.
  static Tracer& tracer();

 private:
  c10::impl::IncludeDispatchKeyGuard key_{kRecordingKey};
  Tracer* outer_;
  bool autocast_cached_;
};

}  // namespace tenter::record
