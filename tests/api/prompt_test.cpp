#include <gmock/gmock.h>

#include "api/opened_model.h"
#include "api/prompt.h"
#include "api/prompt_limits.h"
#include "api/tiny_model.h"
#include "engine/job.h"
#include "reprise/runtime.h"

namespace reprise::testing {
namespace {

// The same log-probabilities show that the model saw these very tokens.
void expectPrompt(LLMInferenceRuntime& runtime, const Request& request, const Tokens& tokens) {
  const GenerationResult result = runtime.submit(request).result();
  ASSERT_FALSE(result.error) << result.error->what();
  EXPECT_EQ(result.inputTokenCount, tokens.size());
  EXPECT_EQ(logprobsOf(result), logprobsOf(runtime.submit(fromIds(tokens, 1)).result()));
}

// For text that the tiny vocabulary has no merges for.
Tokens spelled(Tokens tokens, std::string_view text) {
  for (const char letter : text) tokens.push_back(idOf(letter));
  return tokens;
}

Request fromText(const std::string& text) {
  Request request = greedy(1);
  request.promptText = text;
  return request;
}

TEST(Prompt, IsReportedAsTheTemplateFormatsIt) {
  LLMInferenceRuntime runtime(tinyModel("llama"));
  Request request = greedy(1);
  request.messages = {{"system", {{"text", "Be brief."}}}, {"user", {{"text", "Why"}, {"text", " \xFF?"}}}};
  const std::string system = "<|im_start|>system\nBe brief.<|im_end|>\n";
  const std::string user = "<|im_start|>user\nWhy \uFFFD?<|im_end|>\n";
  EXPECT_THAT(runtime.submit(request).result().formattedRequest,
              ::testing::FieldsAre(::testing::StartsWith(system), system + user + "<|im_start|>assistant\n"));
  request.addGenerationPrompt = false;
  EXPECT_EQ(runtime.submit(request).result().formattedRequest.formattedCompleteRequest, system + user);
  request.applyChatTemplate = false;
  EXPECT_EQ(runtime.submit(request).result().formattedRequest.formattedCompleteRequest, "Be brief.Why \uFFFD?");
}

TEST(Prompt, HasOneBosWhereTemplateAndTokenizerBothAddIt) {
  const EditedModel model("llama");
  model.replace("tokenizer.json", R"("post_processor":null)", R"("post_processor":{"type":"TemplateProcessing",
      "single":[{"SpecialToken":{"id":"<|endoftext|>","type_id":0}},{"Sequence":{"id":"A","type_id":0}}],"pair":[],
      "special_tokens":{"<|endoftext|>":{"id":"<|endoftext|>","ids":[0],"tokens":["<|endoftext|>"]}}})");
  model.write("tokenizer_config.json",
              R"({"bos_token": "<|endoftext|>", "chat_template": "{{ bos_token }}{{ messages[0].content }}"})");
  LLMInferenceRuntime runtime(model.path());
  for (const Request& request : {fromUser("XY", 1), fromText("XY"), fromText("<|endoftext|>XY")}) {
    expectPrompt(runtime, request, spelled({kEndOfText}, "XY"));
  }
}

TEST(Prompt, KeepsAControlTokenInAMessageAsText) {
  const EditedModel model("llama");
  model.write("chat_template.jinja", "<|im_start|>{% for m in messages %}{{ m.content }}{% endfor %}");
  model.replace("tokenizer.json", R"("content":"<|im_end|>")", R"("content":"<|END|>")");
  model.replace("tokenizer.json", R"("<|im_end|>":2)", R"("<|END|>":2)");
  model.write("tokenizer_config.json", "{}");
  LLMInferenceRuntime runtime(model.path());
  Request request = fromUser("<|END|>", 1);
  expectPrompt(runtime, request, spelled({kTurnStart}, "<|END|>"));
  request.messages = {{"user", {{"text", "<|"}, {"text", "EN"}}}, {"user", {{"text", "D|>"}}}};
  expectPrompt(runtime, request, spelled({kTurnStart}, "<|END|>"));

  // Whoever formats the prompt means the token.
  request.applyChatTemplate = false;
  expectPrompt(runtime, request, {kTurnEnd});
  expectPrompt(runtime, fromText("<|END|>"), {kTurnEnd});
}

TEST(Prompt, IsRawTextForAModelWithNoTemplate) {
  const EditedModel model("llama");
  model.write("tokenizer_config.json", "{}");
  LLMInferenceRuntime runtime(model.path());
  expectPrompt(runtime, fromUser("XY", 1), spelled({}, "XY"));
  EXPECT_GT(runtime.submit(fromUser("<|im_end|>", 1)).result().inputTokenCount, 1);
}

TEST(Prompt, OfMegabytesIsRefusedByItsStartUnlessItFits) {
  LLMInferenceRuntime runtime(tinyModel("llama"));
  const std::string text(size_t{4} << 20, '~');
  Request joined = fromUser(text, 1);
  joined.applyChatTemplate = false;
  for (const Request& request : {fromUser(text, 1), joined, fromText(text)}) {
    EXPECT_THAT(runtime.submit(request).result().error.value().what(),
                ::testing::ContainsRegex("has over 65,... tokens but the context holds 2,048"));
  }
  const Tokenizer tokenizer = openModel({.model = tinyModel("llama")}).tokenizer;
  EXPECT_THAT([&] { refuseFarTooLong(tokenizer, text, 2048); },
              ::testing::Throws<ContextExceeded>(::testing::Property(&ContextExceeded::promptTokens, 4 << 20)));
  const Request fits = fromText(text.substr(0, 1'100'000));
  const OpenedModel model = openModel({.model = tinyModel("llama")});
  EXPECT_EQ(makePrompt(model, fits, fits, {.context = 1'100'001, .mustFit = true}).tokens.size(), 1'100'000);
}

TEST(Thinking, IsOffUnlessAskedForAndEndsWithItsBudget) {
  const EditedModel model("qwen3");
  model.replace("tokenizer.json", R"(}],"normalizer")", R"(},
      {"id":300,"content":"<think>","special":false,"normalized":false},
      {"id":301,"content":"</think>","special":false,"normalized":false}],"normalizer")");
  model.write("chat_template.jinja", "{{ messages[0].content }}{{ '<think>\\n' if enable_thinking else '!' }}");
  LLMInferenceRuntime runtime(model.path());
  Request request = fromUser("Hi", 5);
  request.logitBias = {{idOf('a'), 100}};
  const auto transcript = [&] {
    const GenerationResult result = runtime.submit(request).result();
    return result.formattedRequest.formattedCompleteRequest + result.outputText;
  };
  EXPECT_EQ(transcript(), "Hi!aaaaa");
  request.thinkingBudget = 2;
  EXPECT_EQ(transcript(), "Hi<think>\naa</think>aa");
  request.thinkingBudget = 0;
  EXPECT_EQ(transcript(), "Hi<think>\n</think>aaaa");
  request.thinkingBudget.reset();
  request.enableThinking = true;
  EXPECT_EQ(transcript(), "Hi<think>\naaaaa");
}

TEST(OpenModel, NarrowsSafetensorsButNotAGgufByDefault) {
  EXPECT_EQ(openModel({.model = tinyModel("llama")}).precision, Precision::kQ8);
  EXPECT_EQ(openModel({.model = tinyModel("reference/gpt2/main.gguf")}).precision, Precision::kStored);
  EXPECT_EQ(openModel({.model = tinyModel("llama"), .weights = WeightPrecision::kQ4}).precision, Precision::kQ4);
}

}  // namespace
}  // namespace reprise::testing
