#include "module/io/match.h"

#include <ATen/MemoryOverlap.h>
#include <absl/container/flat_hash_map.h>

#include "hooks/tensor_view.h"
#include "module/io/formats/file_error.h"
#include "module/io/opened_file.h"

namespace tenter::io {
namespace {

// The older torch.nn.utils.weight_norm and spectral_norm keep "weight_g", "weight_orig" and so on.
void rename_old_norms(const StateDict& expected, StateDict& given) {
  constexpr std::string_view kFolder = "parametrizations.";
  constexpr std::array<std::pair<std::string_view, const char*>, 5> kSuffixes{
      {{".original0", "_g"},
       {".original1", "_v"},
       {".original", "_orig"},
       {".0._u", "_u"},
       {".0._v", "_v"}}};
  for (const auto& [key, tensor] : expected) {
    const size_t folder = key.rfind(kFolder);
    if (folder == std::string::npos || given.contains(key)) continue;
    for (const auto& [now, then] : kSuffixes) {
      if (!key.ends_with(now) || key.size() - now.size() < folder + kFolder.size()) continue;
      const std::string parameter =
          key.substr(0, key.size() - now.size()).erase(folder, kFolder.size());
      // Pruning keeps a "weight_orig" too.
      if (now == ".original" &&
          !expected.contains(key.substr(0, key.size() - now.size()) + ".0._u"))
        continue;
      if (auto old = given.extract(parameter + then)) given.emplace(key, old.mapped());
    }
  }
}

bool is_dense(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized();
}

// As a mask of zeros and ones does, from floats to bools.
bool converts_exactly(const at::Tensor& source, at::ScalarType type) {
  if (source.is_complex()) return false;
  const at::Tensor values = aligned(source);
  return values.to(type).to(values.scalar_type()).equal(values);
}

// Empty if the one can be copied into the other.
std::string find_misfit(const at::Tensor& source, const at::Tensor& target) {
  if (!source.defined() || source.is_meta()) return "has no data";
  if (!is_dense(source) || !is_dense(target)) {
    return "is sparse, nested or quantized, but only dense tensors are loaded";
  }
  if (source.sizes() != target.sizes()) {
    return c10::str("has the shape ", source.sizes(), ", but the model's has ", target.sizes());
  }
  if (!at::canCast(source.scalar_type(), target.scalar_type()) &&
      !converts_exactly(source, target.scalar_type())) {
    return c10::str("is ", source.scalar_type(), ", and its values do not fit in the model's ",
                    target.scalar_type());
  }
  if (at::has_internal_overlap(target) == at::MemOverlap::Yes) {
    return "cannot be written, because the model's is an expanded tensor. Make that contiguous";
  }
  return "";
}

bool same_values(const at::Tensor& first, const at::Tensor& second) {
  if (first.scalar_type() != second.scalar_type() || first.device() != second.device()) {
    return false;
  }
  if (first.is_set_to(second)) return true;
  // Bit by bit, for NaN's sake, and in pieces that need little memory.
  constexpr int64_t kPiece = 1 << 20;
  const int64_t rows = first.dim() == 0 ? 1 : first.size(0);
  const int64_t step = std::max<int64_t>(
      1, kPiece / std::max<int64_t>(1, first.numel() / std::max<int64_t>(1, rows)));
  for (int64_t row = 0; row < rows && first.numel() != 0; row += step) {
    const auto bits = [&](const at::Tensor& tensor) {
      const at::Tensor piece = tensor.dim() == 0 ? tensor : tensor.slice(0, row, row + step);
      return piece.new_empty({piece.numel()})
          .view(piece.sizes())
          .copy_(aligned(piece))
          .view(-1)
          .view(at::kByte);
    };
    if (!bits(first).equal(bits(second))) return false;
  }
  return true;
}

}  // namespace

Match match(const Places& places, const StateDict& expected, StateDict given) {
  Match result;
  if (has_state_dict_hooks(places, detail::Role::kLoadPre)) {
    for (auto& [key, tensor] : given) tensor = tensor.defined() ? aligned(tensor) : tensor;
    run_state_dict_hooks(places, detail::Role::kLoadPre, given, result.keys);
  }
  rename_old_norms(expected, given);

  const at::NoGradGuard no_grad;
  // For each of the model's tensors, the first key that fills it.
  absl::flat_hash_map<detail::TensorView, std::string> filled_by;
  for (const auto& [key, source] : given) {
    const auto target = expected.find(key);
    if (target == expected.end()) {
      result.keys.unexpected_keys.push_back(key);
      continue;
    }
    ++result.shared_keys;
    std::string misfit = find_misfit(source, target->second);
    if (misfit.empty()) {
      const auto [first, is_new] = filled_by.emplace(detail::view_of(target->second), key);
      if (!is_new && !same_values(given.at(first->second), source)) {
        misfit = "differs from " + quote(first->second) +
                 ", but the model ties the two. Drop one of them";
      }
    }
    if (!misfit.empty()) result.misfits.push_back(quote(key) + " " + misfit + ".");
  }
  for (const auto& [key, target] : expected) {
    // Files often hold tied weights once. Python lets BatchNorm's counter be absent too.
    const bool optional =
        filled_by.contains(detail::view_of(target)) || key.ends_with("num_batches_tracked");
    if (!given.contains(key) && !optional) result.keys.missing_keys.push_back(key);
  }
  result.tensors = std::move(given);
  return result;
}

}  // namespace tenter::io
