#include "text/tools/call_format.h"

#include <array>
#include <string_view>
#include <vector>

namespace reprise {
namespace {

constexpr std::array<std::string_view, 12> kTags{
    "<tool_call>",  "</tool_call>", "<|tool_call_start|>", "<|tool_call_end|>",
    "<|tool_call>", "<tool_call|>", kGemmaQuote,           "[TOOL_CALLS]",
    "[CALL_ID]",    "[ARGS]",       "<TOOLCALL>",          "</TOOLCALL>"};

std::vector<CallFormat> makeFamilyFormats() {
  const std::string id(9, kIdCharacter);
  const std::string name = R"({"name": ")";
  const std::string arguments = R"(", "arguments": {)";
  CallFormat hermes = genericCallFormat();
  hermes.untrained = false;
  hermes.trimsText = true;
  return {
      // Qwen2, Qwen3 and Granite 4
      hermes,
      // Qwen3.5 and Nemotron 3
      {.notation = Notation::kXml,
       .trigger = "<tool_call>",
       .beforeName = "\n<function=",
       .afterName = ">\n",
       .afterArguments = "\n</tool_call>",
       .beforeNextName = "\n<tool_call>\n<function=",
       .trimsText = true},
      // Nemotron Nano 2
      {.trigger = "<TOOLCALL>",
       .beforeName = "[" + name,
       .afterName = arguments,
       .afterArguments = "}",
       .beforeNextName = ", " + name,
       .close = "]</TOOLCALL>",
       .trimsText = true},
      // Llama 3
      {.trigger = name, .afterName = R"(", "parameters": {)", .afterArguments = "}", .onlyAtStart = true},
      // Mistral's, from the newest to the oldest
      {.trigger = "[TOOL_CALLS]", .afterName = "[ARGS]{", .beforeNextName = "[TOOL_CALLS]", .shortIds = true},
      {.trigger = "[TOOL_CALLS]",
       .afterName = "[CALL_ID]" + id + "[ARGS]{",
       .beforeNextName = "[TOOL_CALLS]",
       .shortIds = true},
      {.trigger = "[TOOL_CALLS]",
       .beforeName = "[" + name,
       .afterName = arguments,
       .afterArguments = R"(, "id": ")" + id + "\"}",
       .beforeNextName = ", " + name,
       .close = "]",
       .shortIds = true},
      {.trigger = "[TOOL_CALLS]",
       .beforeName = " [" + name,
       .afterName = arguments,
       .afterArguments = R"(, "id": ")" + id + "\"}",
       .beforeNextName = ", " + name,
       .close = "]",
       .shortIds = true},
      // LFM2
      pythonCallFormat(),
      // Gemma 4
      {.notation = Notation::kGemma,
       .trigger = "<|tool_call>",
       .beforeName = "call:",
       .afterName = "{",
       .afterArguments = "<tool_call|>",
       .beforeNextName = "<|tool_call>call:",
       .quote = kGemmaQuote,
       .endOfTurn = "<|tool_response>"},
  };
}

}  // namespace

std::span<const CallFormat> familyCallFormats() {
  static const std::vector<CallFormat> kFormats = makeFamilyFormats();
  return kFormats;
}

const CallFormat& genericCallFormat() {
  static const CallFormat kFormat{.trigger = "<tool_call>",
                                  .beforeName = "\n{\"name\": \"",
                                  .afterName = R"(", "arguments": {)",
                                  .afterArguments = "}\n</tool_call>",
                                  .beforeNextName = "\n<tool_call>\n{\"name\": \"",
                                  .untrained = true};
  return kFormat;
}

const CallFormat& pythonCallFormat() {
  static const CallFormat kFormat{.notation = Notation::kPython,
                                  .trigger = "<|tool_call_start|>",
                                  .beforeName = "[",
                                  .afterName = "(",
                                  .beforeNextName = ", ",
                                  .close = "]<|tool_call_end|>"};
  return kFormat;
}

CallFormat withMarkers(CallFormat format, const Tokenizer& tokenizer, Markers& markers) {
  for (std::string* piece : {&format.trigger, &format.beforeName, &format.afterName, &format.afterArguments,
                             &format.beforeNextName, &format.close, &format.quote}) {
    for (const std::string_view tag : kTags) {
      if (piece->find(tag) != std::string::npos) markers.add(tokenizer, tag);
    }
    *piece = markers.encode(*piece);
  }
  return format;
}

}  // namespace reprise
