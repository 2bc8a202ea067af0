#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "module/io/formats/file_error.h"

namespace tenter::io {

using Json = nlohmann::json;

// Throws past the limit of nesting.
void check_nesting(std::string_view json);

// Passes the parsed `text` to `read`, which may assume any structure and leave the error to this.
auto read_json(std::string_view text, const char* what, const auto& read) {
  check_nesting(text);
  try {
    return read(Json::parse(text));
  } catch (const Json::exception& error) {
    refuse_as_damaged(what, " is not what the format prescribes: ", quote(error.what()));
  }
}

inline const Json::object_t& members(const Json& json) {
  return json.get_ref<const Json::object_t&>();
}
inline const Json::array_t& elements(const Json& json) {
  return json.get_ref<const Json::array_t&>();
}

std::string write_json(const Json& json);

}  // namespace tenter::io
