#include "module/io/formats/stored_run.h"

#include "module/io/formats/state_json.h"

namespace tenter::io {
namespace {

Json encode_optimizer(const StoredOptimizer& optimizer) {
  Json json = {{"type", optimizer.type}, {"groups", Json::array()}, {"state", Json::object()}};
  for (const StoredGroup& group : optimizer.groups) {
    json["groups"].push_back(
        {{"options", encode_state(group.options)}, {"parameters", group.parameters}});
  }
  for (const auto& [parameter, state] : optimizer.states)
    json["state"][parameter] = encode_state(state);
  return json;
}

StoredOptimizer decode_optimizer(const Json& json) {
  StoredOptimizer optimizer;
  optimizer.type = json.at("type").get<std::string>();
  for (const Json& group : elements(json.at("groups"))) {
    StoredGroup& stored = optimizer.groups.emplace_back();
    stored.options = decode_state(group.at("options"));
    stored.parameters = group.at("parameters").get<std::vector<std::string>>();
  }
  for (const auto& [parameter, state] : members(json.at("state"))) {
    optimizer.states.emplace(parameter, decode_state(state));
  }
  return optimizer;
}

}  // namespace

std::string encode_run(const StoredRun& run) {
  Json json = {{"values", encode_state(run.values)}, {"generators", encode_state(run.generators)}};
  if (run.optimizer) json["optimizer"] = encode_optimizer(*run.optimizer);
  return write_json(json);
}

StoredRun decode_run(std::string_view text) {
  return read_json(text, "the state of the run", [](const Json& json) {
    StoredRun run;
    run.values = decode_state(json.at("values"));
    run.generators = decode_state(json.at("generators"));
    if (json.contains("optimizer")) run.optimizer = decode_optimizer(json["optimizer"]);
    return run;
  });
}

}  // namespace tenter::io
