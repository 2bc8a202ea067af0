// Hookable's part in torch::save and torch::load. Each module's archive has the stock entries,
// which a stock twin can load, and beside them its hooks as in tenter's own files.
#include <tenter/hookable.h>

#include "module/io/formats/file_error.h"
#include "module/io/hook_loader.h"
#include "module/io/hook_saver.h"

namespace tenter {
namespace {

constexpr const char* kArchiveVersionKey = "_tenter_version";
constexpr const char* kArchiveHooksKey = "_tenter_hooks";

// Empty if a stock module wrote the archive.
std::optional<io::StoredModules> read_hooks(torch::serialize::InputArchive& archive) {
  c10::IValue text;
  if (!archive.try_read(kArchiveVersionKey, text)) return std::nullopt;
  io::check_format_version(text.toStringRef());
  archive.read(kArchiveHooksKey, text);
  return io::decode_modules(text.toStringRef());
}

}  // namespace

void Hookable::save(torch::serialize::OutputArchive& archive) const try {
  io::HookSaver saver(*this);
  const io::StoredModule stored = saver.describe("", *this);
  TORCH_CHECK(stored.hooks.empty() || !adopted_ || adopted_->is_serializable(),
              "tenter: torch::load skips a ", name(),
              ", so its hooks would be lost. Use tenter::save, "
              "or register them with {.transient = true}.");
  is_as_adopted() ? adopted_->save(archive) : torch::nn::Module::save(archive);
  archive.write(kArchiveVersionKey, c10::IValue(std::string(io::kFormatVersion)));
  archive.write(kArchiveHooksKey, c10::IValue(io::encode_modules({{"", stored}})));
  for (const auto& [key, tensor] : saver.hook_tensors()) {
    archive.write(key, tensor.detach(), /*is_buffer=*/true);
  }
} catch (const io::FileError& error) {
  TORCH_CHECK(false, "tenter: cannot save the hooks of ", name(), ": ", error.what());
}

void Hookable::load(torch::serialize::InputArchive& archive) try {
  const std::optional<io::StoredModules> stored = read_hooks(archive);
  std::optional<io::HookLoader> hooks;
  if (stored) {
    hooks.emplace(*this, io::Places{{"", this}}, *stored, [&](const std::string& key) {
      at::Tensor tensor;
      return archive.try_read(key, tensor, /*is_buffer=*/true) ? tensor.clone() : tensor;
    });
    TORCH_CHECK(hooks->problems().empty(), "tenter: cannot load the archive into ",
                hooks->problems().front());
  }
  const detail::Changing changing(*this, detail::Change::kLoad);
  if (hooks) hooks->restore_parametrizations();
  is_as_adopted() ? adopted_->load(archive) : torch::nn::Module::load(archive);
  if (hooks) hooks->restore_hooks();
} catch (const io::FileError& error) {
  TORCH_CHECK(false, "tenter: cannot read the hooks of ", name(),
              " from the archive: ", error.what());
}

}  // namespace tenter
