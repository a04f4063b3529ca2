#include "bindings.h"
#include "keywords.h"

namespace reprise::python {
namespace {

void readReuse(Keywords& given, BlockReuseConfig& reuse) {
  given.take("reuse", reuse.enableReuse);
  given.take("partial_reuse", reuse.partialReuse);
  given.take("reuse_policy", reuse.policy);
  given.take("max_num_turns", reuse.maxNumTurns);
  given.take("swa_endpoint_rewind_tokens", reuse.swaEndpointRewindTokens);
  given.take("swa_scratch", reuse.swaScratch);
  given.take("branch_snapshot", reuse.enableBranchSnapshot);
  given.take("snapshots", reuse.snapshots);
  given.take("snapshot_interval", reuse.snapshotInterval);
  given.take("snapshot_from_start", reuse.snapshotFromStart);
  given.take("snapshot_from_end", reuse.snapshotFromEnd);
}

void readSettings(Keywords& given, GenerationSettings& settings) {
  given.take("max_tokens", settings.maxGenerateLength);
  given.take("temperature", settings.temperature);
  given.take("top_k", settings.topK);
  given.take("top_p", settings.topP);
  given.take("min_p", settings.minP);
  given.take("repetition_penalty", settings.repetitionPenalty);
  given.take("presence_penalty", settings.presencePenalty);
  given.take("frequency_penalty", settings.frequencyPenalty);
  given.take("seed", settings.samplingSeed);
  given.take("stop", settings.stopStrings);
  given.take("logit_bias", settings.logitBias);
  given.take("ignore_eos", settings.ignoreEos);
  given.take("num_logprobs", settings.numLogprobs);
  given.take("add_generation_prompt", settings.addGenerationPrompt);
  given.take("enable_thinking", settings.enableThinking);
  given.take("thinking_budget", settings.thinkingBudget);
  given.take("separate_reasoning", settings.separateReasoning);
  given.take("chat_template_kwargs", settings.chatTemplateKwargs);
  given.take("lora_name", settings.loraWeightsName);
  given.take("disable_spec_decode", settings.disableSpecDecode);
  given.take("context_cache_lookup_policy", settings.contextCacheLookupPolicy);
  given.take("context_cache_commit_policy", settings.contextCacheCommitPolicy);
  given.take("save_system_prompt_kv_cache", settings.saveSystemPromptKVCache);
  given.take("conversation_id", settings.conversationId);
  given.take("cache_salt", settings.cacheSalt);
}

template <class T, class Read>
void readEach(const nb::object& list, std::vector<T>& items, const Read& readOne) {
  if (list.is_none()) return;
  for (const nb::handle item : list) {
    Keywords given(item);
    readOne(given, items.emplace_back());
  }
}

void readMessage(Keywords& given, Message& message) {
  given.take("role", message.role);
  given.take("reasoning_content", message.reasoning);
  given.take("tool_call_id", message.toolCallId);
  readEach(given.find("content"), message.contents, [](Keywords& own, Message::MessageContent& part) {
    own.take("type", part.type);
    own.take("content", part.content);
    own.take("bytes", part.bytes);
  });
  readEach(given.find("tool_calls"), message.toolCalls, [](Keywords& own, ToolCall& call) {
    own.take("id", call.id);
    own.take("name", call.name);
    own.take("arguments", call.arguments);
  });
}

}  // namespace

RuntimeConfig readConfig(nb::handle options) {
  Keywords given(options);
  RuntimeConfig config;
  given.take("model", config.model);
  given.take("weights", config.weights);
  given.take("kv", config.kv);
  given.take("device", config.device);
  given.take("tensor_parallel", config.tensorParallel);
  given.take("graphs", config.graphs);
  given.take("threads", config.threads);
  given.take("window", config.window);
  given.take("sink_tokens", config.sinkTokens);
  given.takeSize("memory", config.memoryBytes);
  given.takeSize("reserved", config.reservedBytes);
  given.take("context", config.context);
  given.take("max_batch", config.maxBatch);
  given.take("prefill_chunk", config.prefillChunk);
  given.take("page_size", config.pageSize);
  given.take("cache_pages", config.cachePages);
  given.take("cache_dir", config.cacheDir);
  given.takeSize("cache_disk", config.cacheDiskBytes);
  readReuse(given, config.blockReuseConfig);
  given.take("lora", config.loraWeightsMap);
  given.take("mmproj", config.multimodalDir);
  given.take("image_max_tokens", config.imageMaxTokens);
  given.take("transcriber", config.transcriber);
  given.take("draft", config.draft);
  given.take("draft_tokens", config.draftTokens);
  return config;
}

LLMGenerationRequest::Request readRequest(nb::handle fields) {
  LLMGenerationRequest::Request request;
  Keywords given(fields);
  readSettings(given, request);
  given.take("text", request.promptText);
  given.take("prompt", request.promptTokenIds);
  readEach(given.find("messages"), request.messages, readMessage);
  readEach(given.find("tools"), request.tools, [](Keywords& own, Tool& tool) {
    own.take("name", tool.name);
    own.take("description", tool.description);
    own.take("parameters", tool.parameters);
  });
  given.take("tool_choice", request.toolChoice.mode);
  given.take("tool_name", request.toolChoice.name);
  given.take("parallel_tool_calls", request.toolChoice.parallel);
  if (!given.find("guided_decoding").is_none()) {
    GuidedDecodingParams& guide = request.guidedDecoding.emplace();
    given.take("guided_decoding", guide.type);
    given.take("guide", guide.guide);
  }
  return request;
}

}  // namespace reprise::python
