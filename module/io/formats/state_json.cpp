#include "module/io/formats/state_json.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "module/io/formats/text.h"

namespace tenter::io {
namespace {

// Numbers are strings, because JSON's own lose digits in many tools and have no NaN.
struct ValueEncoder {
  Json operator()(bool value) const { return {{"bool", value}}; }
  Json operator()(int64_t value) const { return {{"int", std::to_string(value)}}; }
  Json operator()(uint64_t value) const { return {{"uint", std::to_string(value)}}; }
  Json operator()(FloatBits value) const {
    return {{"float64", absl::StrCat(absl::Hex(value.bits, absl::kZeroPad16))}};
  }
  Json operator()(const std::string& value) const { return {{"string", absl::CEscape(value)}}; }
  Json operator()(const TensorName& value) const {
    if (value.in_model) return {{"model_tensor", value.name}};
    return {{"tensor", value.name}, {"requires_grad", value.requires_grad}};
  }
};

template <class T>
T decode_number(const Json& json, int base) {
  const auto text = json.get<std::string>();
  const auto number = parse_number<T>(text, base);
  if (!number) refuse_as_damaged("expected a number in a saved state, but got ", quote(text));
  return *number;
}

StoredValue decode_value(const Json& json) {
  if (json.contains("bool")) return json["bool"].get<bool>();
  if (json.contains("int")) return decode_number<int64_t>(json["int"], 10);
  if (json.contains("uint")) return decode_number<uint64_t>(json["uint"], 10);
  if (json.contains("float64")) return FloatBits{decode_number<uint64_t>(json["float64"], 16)};
  if (json.contains("model_tensor")) {
    return TensorName{.name = json["model_tensor"].get<std::string>(), .in_model = true};
  }
  if (json.contains("tensor")) {
    return TensorName{.name = json["tensor"].get<std::string>(),
                      .requires_grad = json.at("requires_grad").get<bool>()};
  }
  std::string text;
  if (!absl::CUnescape(json.at("string").get<std::string>(), &text)) {
    refuse_as_damaged("a string in a saved state has a broken escape");
  }
  return text;
}

}  // namespace

Json encode_state(const StoredState& state) {
  Json json = Json::object();
  for (const auto& [key, value] : state) json[key] = std::visit(ValueEncoder(), value);
  return json;
}

StoredState decode_state(const Json& json) {
  StoredState state;
  for (const auto& [key, value] : members(json)) state.emplace(key, decode_value(value));
  return state;
}

}  // namespace tenter::io
