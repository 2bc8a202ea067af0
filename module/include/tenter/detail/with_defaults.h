// Gives a tenter::Module the shorter calls that the default arguments of its compute() allow.
// The constructors of Impl are protected, so every Impl is one of these: see holder.h.
#pragma once

#include <tenter/detail/holder.h>
#include <tenter/detail/short_calls.h>

#include <utility>
#include <vector>

namespace tenter::detail {

template <class Impl, class Signature>
class WithDefaults;

template <class Impl>
struct ComputeBody {
  template <class... Given>
  static constexpr bool accepts() {
    return sizeof...(Given) >= Impl::kRequiredArguments;
  }
  static auto call(auto& module, const auto&... given) { return module.compute(given...); }
};

template <class Impl, class Result, class... Args>
class WithDefaults<Impl, Result(Args...)> final
    : public Impl,
      public ShortCallsOf<WithDefaults<Impl, Result(Args...)>, ComputeBody<Impl>, Result,
                          Args...>::Type {
  using ShortCalls = typename ShortCallsOf<WithDefaults, ComputeBody<Impl>, Result, Args...>::Type;

 public:
  template <class... Options>
  explicit WithDefaults(Options&&... options) : Impl(std::forward<Options>(options)...) {}

  using Impl::forward;
  using ShortCalls::forward;

 private:
  friend ComputeBody<Impl>;
  using Impl::compute;

  std::vector<const std::type_info*> body_types() const override {
    auto types = ShortCalls::short_body_types();
    types.push_back(&typeid(CompiledBody<Result, Args...>));
    return types;
  }
};

}  // namespace tenter::detail
