#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <variant>

#include "reprise/response.h"
#include "text/delimiter.h"
#include "text/tools/argument_readers.h"
#include "text/tools/call_format.h"

namespace reprise {

// The tools that an answer may call, by name.
using CallableTools = std::map<std::string, ArgumentTypes, std::less<>>;

// Splits what follows the thoughts into text and calls. A grammar holds calls to their format, so it expects the exact
// bytes, and ignores all that follows a departure from them.
class CallReader {
 public:
  enum class Calls : uint8_t { kAnywhere, kAtStart, kOnly };

  // The calls' ids are made from `idSeed` and their places.
  CallReader(CallFormat format, CallableTools tools, Calls calls, std::string idSeed);

  void push(char byte, StreamChunk& chunk);
  void finish(StreamChunk& chunk);

 private:
  enum class Phase : uint8_t { kText, kOnlyText, kBeforeName, kName, kAfterName, kArguments, kAfterArguments, kDone };

  void pushText(char byte, StreamChunk& chunk);
  void addText(std::string_view text, StreamChunk& chunk);
  void pushName(char byte, StreamChunk& chunk);
  void pushArguments(char byte, StreamChunk& chunk);
  void expect(Phase phase, std::string piece, StreamChunk& chunk);
  void pushExpected(char byte, StreamChunk& chunk);
  void endExpected(StreamChunk& chunk);
  void giveUp(StreamChunk& chunk);
  void startCall(StreamChunk& chunk);
  void completeCall(StreamChunk& chunk);
  ToolCallDelta& delta(StreamChunk& chunk) const;

  CallFormat format_;
  CallableTools tools_;
  Calls calls_;
  std::string idSeed_;

  Phase phase_ = Phase::kText;
  Delimiter trigger_;
  std::string space_;  // that ends the text so far
  std::string head_;   // of the first call, which is text after all if it names no tool
  std::string expected_;
  size_t matched_ = 0;
  int32_t index_ = -1;
  std::string name_;
  std::string arguments_;
  std::variant<std::monostate, BracketReader, XmlReader> reader_;
};

}  // namespace reprise
