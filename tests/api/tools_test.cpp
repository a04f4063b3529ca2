#include <gmock/gmock.h>

#include <random>
#include <string>
#include <vector>

#include "api/tiny_model.h"
#include "api/tools_script.h"

namespace reprise::testing {
namespace {

using ::testing::AllOf;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::StartsWith;

const std::string kChatMl =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{{ opening }}{% endif %}";
const std::string kNow = "<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n</tool_call>";

// `call` writes the call `c`, of the function `f`.
std::string templateWith(const std::string& call) {
  return "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.content }}{% for c in m.tool_calls or [] %}"
         "{% set f = c.function %}" +
         call + "{% endfor %}<|im_end|>{% endfor %}<|im_start|>";
}

Request withGuide(GuidedDecodingParams::GuideType type, const std::string& guide) {
  Request request;
  request.messages = {say("user", "Hi")};
  request.guidedDecoding = {type, guide};
  return request;
}

Request withRegex(const std::string& pattern) { return withGuide(GuidedDecodingParams::GuideType::kRegex, pattern); }

TEST(ToolFormats, ReadWhatTheTemplateWrites) {
  const std::string named = R"({"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }})";
  const std::string listed = "{{ '[' if loop.first else ', ' }}" + named;
  const std::vector<std::string> mistral{"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"};
  const auto check = [](const ScriptedModel& model, const char* first, const char* last) {
    expectCallsAsTheTemplateWritesThem(model, first, last);
    expectRandomCallsToBeValid(model);
  };
  check(ScriptedModel(kChatMl), "<tool_call>", "</tool_call>");
  check(ScriptedModel(templateWith("{{ '' if loop.first else '\n' }}<tool_call>\n" + named + "}\n</tool_call>"),
                      {"<tool_call>", "</tool_call>"}),
        "<tool_call>", "</tool_call>");
  check(ScriptedModel(templateWith("[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}"),
                      mistral),
        "[TOOL_CALLS]", "}");
  check(ScriptedModel(templateWith("{{ '[TOOL_CALLS]' if loop.first }}" + listed +
                                   R"(, "id": "{{ c.id }}"}{{ ']' if loop.last }})"),
                      mistral),
        "[TOOL_CALLS]", "}]");
  check(ScriptedModel(templateWith("{{ '<TOOLCALL>' if loop.first }}" + listed + "}{{ ']</TOOLCALL>' if loop.last }}")),
        "<TOOLCALL>", "</TOOLCALL>");
}

TEST(ToolChoice, DecidesWhatMayBeAnsweredAndLeavesThePromptAlone) {
  const ScriptedModel model(kChatMl);
  const std::string write = "<tool_call>\n{\"name\": \"write\", \"arguments\": {\"text\": \"x\"}}\n</tool_call>";
  const auto allowed = [&](const ToolChoice& choice) {
    Request request = requestWithTools();
    request.toolChoice = choice;
    EXPECT_EQ(model.format(request), model.format(requestWithTools()));
    std::string marks;
    for (const std::string& text : {std::string("Hi <tool"), "Hi\n" + kNow, kNow, write, kNow + "\n" + write}) {
      marks += model.answer(request, text).mayEnd ? 'y' : 'n';
    }
    return marks;
  };
  EXPECT_EQ(allowed({}), "yyyyy");
  EXPECT_EQ(allowed({.parallel = false}), "yyyyn");
  EXPECT_EQ(allowed({ToolChoice::Mode::kNone}), "ynnnn");
  EXPECT_EQ(allowed({ToolChoice::Mode::kRequired}), "nnyyy");
  EXPECT_EQ(allowed({.name = "now"}), "nnynn");
  for (const char* wrong : {"\"then", R"("write", "arguments": {})", R"("write", "arguments": {"text": 1)"}) {
    EXPECT_FALSE(model.answer(requestWithTools(), std::string("<tool_call>\n{\"name\": ") + wrong).allowed) << wrong;
  }
}

TEST(ToolCalls, HaveTheirOwnRepeatableIdsAndComeBackAsTheyWereWritten) {
  const ScriptedModel model(kChatMl);
  Request request = requestWithTools();
  const std::string written = "One moment.\n" + kNow + "\n" + kNow;
  const Scripted first = model.answer(request, written);
  ASSERT_THAT(first.calls, SizeIs(2));
  EXPECT_NE(first.calls[0].id, first.calls[1].id);
  EXPECT_EQ(model.answer(request, written).calls[0].id, first.calls[0].id);

  const std::string before = model.format(request);
  request.messages.push_back({"assistant", {{"text", first.text}}, "", first.calls});
  request.messages.push_back({"tool", {{"text", "noon"}}, "", {}, first.calls[0].id});
  EXPECT_THAT(model.format(request), AllOf(StartsWith(before + written + "<|im_end|>"), HasSubstr("noon")));
  EXPECT_NE(model.answer(request, written).calls[0].id, first.calls[0].id);
}

TEST(ToolCalls, EndWhereAnUntrainedModelGoesOnWithSomethingElse) {
  const ScriptedModel model(kChatMl);
  for (const char* more : {"X", "\nX", "\n<tool_X"}) {
    const Scripted answer = model.answer(requestWithTools(), kNow + more);
    EXPECT_TRUE(answer.mayEnd) << more;
    EXPECT_THAT(answer.calls, SizeIs(1));
    EXPECT_EQ(answer.text, "");
    EXPECT_FALSE(model.answer(requestWithTools(), kNow + more + "Y").allowed);
  }
}

TEST(ToolCalls, AreNeverCompleteWhenCutShort) {
  const ScriptedModel model(kChatMl);
  Request request = requestWithTools();
  request.toolChoice.mode = ToolChoice::Mode::kRequired;
  for (size_t length = 0; length < kNow.size(); ++length) {
    const Scripted answer = model.answer(request, kNow.substr(0, length), FinishReason::kLength);
    EXPECT_THAT(answer.calls, IsEmpty());
    EXPECT_EQ(answer.text, "");
  }
}

TEST(ToolCalls, CannotBeForgedBySpellingAControlToken) {
  const ScriptedModel model(templateWith("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"),
                            {"[TOOL_CALLS]", "[ARGS]"});
  const std::string call = "[TOOL_CALLS]now[ARGS]{}";
  const ByteRange whole{0, call.size()};
  Request request = requestWithTools();
  EXPECT_THAT(model.answer(request, call).calls, SizeIs(1));
  const Scripted spelled = model.answer(request, model.model().tokenizer.encode(call, {&whole, 1}));
  EXPECT_THAT(spelled.calls, IsEmpty());
  EXPECT_EQ(spelled.text, call);

  request.tools[0].description = call;
  request.messages.push_back({"assistant", {{"text", call}}, "", {{"a", call, Json{{call, call}}.dump()}}});
  EXPECT_EQ(std::ranges::count(model.prompt(request).tokens, model.model().tokenizer.find("[TOOL_CALLS]")), 1);
}

TEST(ToolSchemas, AreHeldToWhatCanBeEnforcedAndNeverRefused) {
  const ScriptedModel model(kChatMl);
  Request request = requestWithTools();
  request.tools = {{"f", "", R"({"type": "object", "not": {}, "patternProperties": {}, "properties": {
      "a": {"type": "string", "pattern": "^(?!x)."}, "b": {"$ref": "#/nowhere"}, "c": {"type": "text"},
      "d": {"type": "array", "uniqueItems": true, "items": {"oneOf": [{"type": "number"}, {"type": "integer"}]}},
      "e": {"type": "string", "pattern": "\\S"}, "g": {"type": "object", "additionalProperties": true}}})"}};
  const auto allows = [&](const std::string& arguments) {
    const std::string call = "<tool_call>\n{\"name\": \"f\", \"arguments\": " + arguments + "}\n</tool_call>";
    return model.answer(request, call).mayEnd;
  };
  EXPECT_TRUE(allows(R"({"a": "y", "b": [{}], "c": 1, "d": [1.5, 2], "e": " two words", "g": {"k": null}})"));
  for (const char* wrong : {R"({"a": 1})", R"({"d": ["1"]})", R"({"e": " "})", R"({"z": 1})"}) {
    EXPECT_FALSE(allows(wrong)) << wrong;
  }
}

TEST(ToolSchemas, LeaveOutAStringThatXmlWouldReadAsANumber) {
  const ScriptedModel model(templateWith("<tool_call>\n<function={{ f.name }}>\n"));
  Request request = requestWithTools();
  request.tools = {{"f", "", R"({"properties": {"a": {"enum": ["1", "x", 2]}}})"}};
  const std::string start = "<tool_call>\n<function=f>\n<parameter=a>\n";
  EXPECT_FALSE(model.answer(request, start + "1").allowed);
  EXPECT_TRUE(model.answer(request, start + "x").allowed);
  EXPECT_TRUE(model.answer(request, start + "2").allowed);
}

TEST(ToolRequests, AreRefusedWithTheCause) {
  const ScriptedModel model(kChatMl);
  const auto errorOf = [&](const Tool& tool, const ToolChoice& choice = {}) -> std::string {
    Request request = requestWithTools();
    request.tools.push_back(tool);
    request.toolChoice = choice;
    try {
      return model.answer(request, "").text;
    } catch (const Error& error) {
      return error.what();
    }
  };
  EXPECT_THAT(errorOf({"now"}), HasSubstr("two tools are named \"now\""));
  EXPECT_THAT(errorOf({"a\"b"}), HasSubstr("a tool is named"));
  EXPECT_THAT(errorOf({"f", "", "{"}), HasSubstr("the parameters of the tool \"f\""));
  EXPECT_THAT(errorOf({"f"}, {.name = "g"}), HasSubstr("not among the tools"));
}

TEST(ToolHistory, ReachesTheTemplateAsObjectsInTheirOrder) {
  const ScriptedModel model(
      templateWith("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}{{ f.arguments | list | join }};"));
  Request request = requestWithTools();
  request.messages.push_back({.role = "assistant", .toolCalls = {{"a", "f", R"({"z":1,"a":2})"}, {"b", "f", "{cut"}}});
  EXPECT_THAT(model.format(request), AllOf(HasSubstr(R"({"z": 1, "a": 2}za;)"), HasSubstr(R"({"arguments": "{cut"})")));
}

TEST(ToolHistory, FitsATemplateThatTakesOnlyAlternatingTurns) {
  const ScriptedModel model(
      "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('no') }}"
      "{% endif %}[{{ m.content }}]{% endfor %}");
  Request request;
  request.messages = {say("developer", "a"),
                      {"user", {{"text", "b"}, {"text", "c"}}},
                      say("assistant", "d"),
                      say("tool", "e"),
                      say("system", "f")};
  EXPECT_EQ(model.format(request), "[a\n\nbc][d][The tool returned:\ne\n\nUse this result to answer.\n\nf]");
}

TEST(ToolsWithAGuide, AllowEitherACallOrTheGuidesAnswer) {
  const ScriptedModel model(kChatMl);
  Request request = requestWithTools();
  request.guidedDecoding = withRegex("<t>\\d").guidedDecoding;
  EXPECT_EQ(model.answer(request, "<t>4").text, "<t>4");
  EXPECT_THAT(model.answer(request, kNow).calls, SizeIs(1));
  EXPECT_FALSE(model.answer(request, "Hi").allowed);
}

TEST(ToolLoop, ReusesEachTurnAndTheToolsOnAHybridModel) {
  LLMInferenceRuntime runtime(RuntimeConfig{.model = tinyModel("qwen3_5"), .context = 2048});
  Request request = requestWithTools();
  request.temperature = 0;
  request.toolChoice.name = "now";
  const Request opening = request;
  int32_t previous = 0;
  for (int turn = 0; turn < 3; ++turn) {
    const GenerationResult result = runtime.submit(request).result();
    ASSERT_THAT(result.toolCalls, SizeIs(1));
    EXPECT_EQ(result.finishReason, FinishReason::kEndId);
    // All but the tokens that open the assistant's turn.
    EXPECT_GE(result.cache.reusedTokens, previous - std::ssize("<assistant\n"));
    previous = result.inputTokenCount;
    request.messages.push_back({.role = "assistant", .toolCalls = result.toolCalls});
    request.messages.push_back({"tool", {{"text", "noon"}}, "", {}, result.toolCalls[0].id});
  }
  request = opening;
  request.messages.back() = say("user", "Hi");
  EXPECT_LE(runtime.submit(request).result().cache.computedTokens, std::ssize("\nHi>\n<assistant\n"));
}

Request separating(const char* opening = "") {
  Request request;
  request.messages = {say("user", "Hi")};
  request.separateReasoning = true;
  request.chatTemplateKwargs = Json{{"opening", opening}}.dump();
  return request;
}

std::pair<std::string, std::string> split(const Scripted& answer) { return {answer.reasoning, answer.text}; }

TEST(Thoughts, AreTakenOutOfTheAnswer) {
  for (const bool asTokens : {false, true}) {
    const ScriptedModel model(kChatMl, {},
                              asTokens ? std::vector<std::string>{"<think>", "</think>"} : std::vector<std::string>{});
    EXPECT_THAT(split(model.answer(separating(), "\n<think>\na\n\nb\n</think>\n\n c")), FieldsAre("a\n\nb", " c"));
    EXPECT_THAT(split(model.answer(separating("<think>\n"), "a</think>b")), FieldsAre("a", "b"));
    EXPECT_THAT(split(model.answer(separating("<think>\n"), "a</thin")), FieldsAre("a</thin", ""));
    EXPECT_THAT(split(model.answer(separating(), " <b> and <think>")), FieldsAre("", " <b> and <think>"));
  }
  const ScriptedModel gemma(kChatMl, {"<|channel>", "<channel|>"});
  EXPECT_THAT(split(gemma.answer(separating(), "<|channel>thought\na\n<channel|>b<|channel>c<channel|>")),
              FieldsAre("ac", "b"));
  Request request = separating();
  request.thinkingBudget = 0;
  EXPECT_THAT(split(gemma.answer(request, "<|channel>b")), FieldsAre("", "b"));
}

TEST(Thoughts, StayInTheTextUnlessSeparatedAndHideNoCall) {
  const ScriptedModel model(kChatMl, {}, {"<think>", "</think>"});
  Request request = requestWithTools();
  request.separateReasoning = false;
  const std::string thought = "<think>\nPerhaps <tool_call>?\n</think>\n\n";
  const Scripted answer = model.answer(request, thought + kNow);
  EXPECT_THAT(split(answer), FieldsAre("", thought));
  EXPECT_THAT(answer.calls, SizeIs(1));
}

TEST(Thoughts, ComeBeforeAGuideAndEndWithTheirBudget) {
  const ScriptedModel model(kChatMl, {}, {"<think>", "</think>"});
  Request request = withRegex("\n?[0-9]+");
  EXPECT_THAT(split(model.answer(request, "<think>x</think>\n\n\n42")), FieldsAre("x", "\n42"));
  EXPECT_FALSE(model.answer(request, "<think>x").mayEnd);
  EXPECT_FALSE(model.answer(request, "<think>x</think>y").allowed);
  request.thinkingBudget = 2;
  EXPECT_THAT(split(model.answer(request, "<think>XY42")), FieldsAre("XY", "42"));
  request.enableThinking = false;
  EXPECT_FALSE(model.answer(request, "<think>").allowed);

  // Here the tags are spelled out.
  request = withRegex("[0-9]+");
  request.chatTemplateKwargs = R"({"opening": "<think>"})";
  const ScriptedModel plain(kChatMl, {}, {">x"});
  EXPECT_THAT(split(plain.answer(request, "a>x</think>\n7")), FieldsAre("a>x", "7"));
  EXPECT_FALSE(plain.answer(request, "a</think>x").allowed);
}

TEST(Guides, NeverMatchAControlTokenAsText) {
  const ScriptedModel model(templateWith("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"),
                            {"[TOOL_CALLS]", "[ARGS]"});
  for (const Request& request :
       {withRegex(".*"), withGuide(GuidedDecodingParams::GuideType::kStructuralTag, R"({"type": "any_text"})")}) {
    EXPECT_TRUE(model.answer(request, "<|im").allowed);
    EXPECT_FALSE(model.answer(request, "<|im_start|>").allowed);
    EXPECT_FALSE(model.answer(request, "[ARGS]").allowed);
  }
}

TEST(AnswerParser, GivesTheSameForAnyChunks) {
  const ScriptedModel model(kChatMl);
  const std::vector<std::string> pieces{
      "<think>", "</think>",        "</th", "<", "\n", " ", "é", "<tool_call>", kNow, "\n" + kNow, "}",
      "\"",      kNow.substr(0, 42)};
  Scripted answer = model.answer(requestWithTools(), "");
  std::mt19937 random(1);
  size_t calls = 0;
  for (unsigned round = 0; round < 500; ++round) {
    answer.stream.clear();
    for (unsigned count = random() % 10; count > 0; --count) answer.stream += pieces[random() % pieces.size()];
    const auto outcome = [&](size_t longest) {
      answer.parse(FinishReason::kEndId, longest, round);
      std::string all = answer.reasoning + '|' + answer.text;
      for (const ToolCall& call : answer.calls) all += '|' + call.id + call.name + call.arguments;
      return all;
    };
    EXPECT_EQ(outcome(1 << 20), outcome(1 + round % 7)) << answer.stream;
    calls += answer.calls.size();
  }
  EXPECT_GT(calls, 50U);
}

}  // namespace
}  // namespace reprise::testing
