#include "tests/kernels/comparison.h"

#include <algorithm>
#include <cmath>

#include "tests/kernels/plain_evaluation.h"
#include "tests/kernels/thread_pool.h"

namespace tenter::testing {

bool has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

bool has_avx512() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#else
  return false;
#endif
}

std::vector<cpu::CodeTarget> targets_for(int element_bytes) {
  using enum cpu::InstructionSet;
  std::vector<cpu::CodeTarget> targets{{kNone, element_bytes}};
  if (has_avx2()) targets.push_back({kAvx2, element_bytes});
  const cpu::CodeTarget wide{kAvx512, element_bytes};
  if (has_avx512()) targets.insert(targets.end(), {wide.narrowed(), wide});
  return targets;
}

template <class T>
GuardedCall<T>::GuardedCall(const Step& step, const Call& call, Dice& dice) : call_(call) {
  using Edge = GuardedMemory::Edge;
  for (size_t slot = 0; const Array& array : call.arrays) {
    const auto& memory = memory_.emplace_back(std::make_unique<GuardedMemory>(
        array.numbers.size() * sizeof(T), dice.one_in(5) ? Edge::kStart : Edge::kEnd));
    T* data = static_cast<T*>(memory->data());
    std::ranges::copy(array.numbers, data);
    if (!step.slots[slot++].is_written) memory->forbid_writes();
    slots_.push_back({data + array.first, array.step, array.row, array.column});
  }
  arguments_ = {.steps = call.steps,
                .batch = call.batch,
                .slots = slots_,
                .scalars = step.scalars,
                .lengths = call.lengths,
                .padding_first = call.padding_first,
                .flush_denormals = !dice.one_in(4)};  // Scratch then keeps its NaN.
  set_threads(call.threads);
}

template <class T>
std::vector<Array> GuardedCall<T>::arrays() const {
  std::vector<Array> arrays = call_.arrays;
  for (size_t slot = 0; Array& array : arrays) {
    std::copy_n(static_cast<T*>(memory_[slot++]->data()), array.numbers.size(),
                array.numbers.begin());
  }
  return arrays;
}

::testing::AssertionResult arrays_agree(const std::vector<Array>& actual,
                                        const std::vector<Array>& expected, double tolerance) {
  for (size_t slot = 0; slot < expected.size(); ++slot) {
    const std::vector<double>& wanted = expected[slot].numbers;
    double scale = 1;
    for (const double number : wanted) scale = std::max(scale, std::abs(number));
    for (size_t i = 0; i < wanted.size(); ++i) {
      const double found = actual[slot].numbers[i];
      if (std::isnan(wanted[i]) ? std::isnan(found)
                                : std::abs(found - wanted[i]) / scale <= tolerance) {
        continue;
      }
      return ::testing::AssertionFailure()
             << "number " << i << " of slot " << slot << " is " << found << " instead of "
             << wanted[i] << ", and the largest is " << scale;
    }
  }
  return ::testing::AssertionSuccess();
}

template <class T>
::testing::AssertionResult gives_plain_result(cpu::Programs& programs, const Step& step,
                                              const Call& call, Dice& dice) {
  GuardedCall<T> guarded(step, call, dice);
  cpu::run<T>(*programs.find(guarded.arguments(), sizeof(T)), guarded.arguments());
  return arrays_agree(guarded.arrays(), evaluate_plainly(step, call), kTolerance<T>);
}

template class GuardedCall<float>;
template class GuardedCall<double>;
template ::testing::AssertionResult gives_plain_result<float>(cpu::Programs&, const Step&,
                                                              const Call&, Dice&);
template ::testing::AssertionResult gives_plain_result<double>(cpu::Programs&, const Step&,
                                                               const Call&, Dice&);

}  // namespace tenter::testing
