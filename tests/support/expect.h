#pragma once

#include <c10/util/Exception.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

namespace tenter::testing {

// Matches a function that throws an error whose message has all of these parts.
template <class... Parts>
auto fails_with(const Parts&... parts) {
  return ::testing::ThrowsMessage<c10::Error>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

// Collects this thread's LibTorch warnings while it lives.
class Warnings : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override { messages.push_back(warning.msg()); }

  std::vector<std::string> messages;

 private:
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace tenter::testing
