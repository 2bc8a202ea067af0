#pragma once

#include <torch/nn/module.h>

#include <array>
#include <string_view>
#include <vector>

namespace tenter::detail {

// The bytes of a module before and after its base class, which any thread may change: it holds the
// hook flags, and a name that is set on first use. Empty if the size is unknown; see module_size.h.
std::array<std::string_view, 2> member_bytes(const torch::nn::Module& module);

// The words of the members of `module`, or of the layer that it wraps. Some are pointers.
std::vector<const void*> member_words(const torch::nn::Module& module);

// The places among member_words(parent) of those that point at `child`.
std::vector<size_t> members_holding(const torch::nn::Module& parent,
                                    const torch::nn::Module& child);

}  // namespace tenter::detail
