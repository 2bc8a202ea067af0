#include "dispatch/current_sequence.h"

#include <utility>

namespace tenter::detail {
namespace {
thread_local CurrentSequence* outermost_sequence = nullptr;
}  // namespace

CurrentSequence::CurrentSequence(SequenceShape shape) : shape_(std::move(shape)) {
  if (outermost_sequence == nullptr) outermost_sequence = this;
}

CurrentSequence::~CurrentSequence() {
  if (outermost_sequence == this) outermost_sequence = nullptr;
}

std::shared_ptr<const SequenceShape> CurrentSequence::get() {
  if (outermost_sequence == nullptr) return nullptr;
  auto& [shape, shared] = *outermost_sequence;
  if (!shared) shared = std::make_shared<const SequenceShape>(shape);
  return shared;
}

}  // namespace tenter::detail
