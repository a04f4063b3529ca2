#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "reprise/cache.h"
#include "reprise/media.h"
#include "reprise/tools.h"

namespace reprise {

struct Message {
  struct MessageContent {
    std::string type;     // "text", "image" or "audio"
    std::string content;  // the text, or the path of a file
    // In place of a path, one of these:
    std::string bytes;  // what the file would hold
    std::shared_ptr<const Image> frame;
    std::shared_ptr<const Audio> pcm;
  };
  std::string role;
  std::vector<MessageContent> contents;
  std::string reasoning;            // an assistant's thoughts, for the templates that keep them
  std::vector<ToolCall> toolCalls;  // an assistant's
  std::string toolCallId;           // in a "tool" message, the call that it answers
};

// Holds an answer, after any thoughts, to a form.
struct GuidedDecodingParams {
  enum class GuideType : uint8_t { kJsonObject, kJsonSchema, kRegex, kEbnf, kStructuralTag, kChoice };
  GuideType type = GuideType::kJsonObject;
  std::string guide;  // the schema, pattern, grammar or tag; for kChoice, a JSON list of strings
};

// What a request leaves unset comes from its batch, then from the model's generation_config.json, and then from the
// default in brackets.
struct GenerationSettings {
  std::optional<float> temperature;               // 0 is greedy [0.7]
  std::optional<int64_t> topK;                    // 0 for no limit [50]
  std::optional<float> topP;                      // [1]
  std::optional<float> minP;                      // [0]
  std::optional<float> repetitionPenalty;         // on the tokens of the prompt and the answer [1]
  std::optional<float> presencePenalty;           // on the tokens of the answer [0]
  std::optional<float> frequencyPenalty;          // likewise [0]
  std::optional<uint64_t> samplingSeed;           // [a fresh one]
  std::optional<int64_t> maxGenerateLength;       // [until the context is full]
  std::optional<int32_t> numLogprobs;             // the likeliest tokens to report at each step [0]
  std::optional<bool> ignoreEos;                  // go on past an end token [false]
  std::optional<bool> applyChatTemplate;          // false joins the messages' texts into a raw prompt [true]
  std::optional<bool> addGenerationPrompt;        // [true]
  std::optional<bool> enableThinking;             // [only with a budget]
  std::optional<int64_t> thinkingBudget;          // tokens of thought, after which the closing tag is forced [no limit]
  std::optional<bool> separateReasoning;          // take thoughts out of the answer's text [only with tools or a guide]
  std::optional<std::string> chatTemplateKwargs;  // a JSON object of further variables for the template [none]
  std::optional<GuidedDecodingParams> guidedDecoding;  // [none]
  std::optional<std::string> loraWeightsName;          // a key of `loraWeightsMap`; "" for the base model [""]
  std::optional<bool> disableSpecDecode;               // never changes the answer [false]
  // A request's own list or map replaces its batch's, unless it is empty.
  std::vector<std::string> stopStrings;
  std::unordered_map<int32_t, float> logitBias;

  // For the context cache. None of these changes the answer.
  std::optional<ContextCacheLookupPolicy> contextCacheLookupPolicy;  // [kUseCache]
  std::optional<ContextCacheCommitPolicy> contextCacheCommitPolicy;  // [kIncludingGeneratedTokens]
  std::optional<bool> saveSystemPromptKVCache;                       // pin the opening system message's state [false]
  std::optional<std::string> conversationId;                         // whose turn it is, for kPerConversation [none]
  std::optional<std::string> cacheSalt;                              // only requests with equal salts share state [""]
};

// A batch. Its settings apply to each request that does not set its own.
struct LLMGenerationRequest : GenerationSettings {
  // Give one of the three kinds of prompt.
  struct Request : GenerationSettings {
    std::vector<Message> messages;
    std::string promptText;  // completed as it stands; control tokens written in it count as such
    std::vector<int32_t> promptTokenIds;

    std::vector<Tool> tools;  // only with `messages`
    ToolChoice toolChoice;
  };
  std::vector<Request> requests;
};

}  // namespace reprise
