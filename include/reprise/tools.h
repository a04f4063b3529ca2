#pragma once

#include <cstdint>
#include <string>

namespace reprise {

// A function that the model may call.
struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // a JSON schema of an object; empty for no parameters
};

struct ToolChoice {
  enum class Mode : uint8_t { kAuto, kNone, kRequired };
  Mode mode = Mode::kAuto;
  std::string name;      // if set, the answer is one call of this tool
  bool parallel = true;  // an answer may hold several calls
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // a JSON object
};

// A piece of a streamed call. Only the first has the id and the name, and their arguments add up to the call's.
struct ToolCallDelta {
  int32_t index = 0;
  ToolCall part;
  bool complete = false;  // on the last piece, unless the answer was cut short before it
};

}  // namespace reprise
