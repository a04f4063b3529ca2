#include <nlohmann/json.hpp>
#include <utility>

#include "server/protocols/generation.h"
#include "server/protocols/hearing.h"
#include "server/protocols/responses_input.h"
#include "server/protocols/routes.h"

// The output of OpenAI's Responses protocol.
namespace reprise::server {
namespace {

// What a response says from its first event on, much of which repeats the request.
JsonText headOf(const Body& body, const Inquiry& inquiry) {
  const auto repeat = [&](std::string_view key, const JsonText& absent) {
    return body[key].given() ? JsonText::of(body[key].json()) : absent;
  };
  return object({{"id", newId("resp_")},
                 {"object", "response"},
                 {"created_at", unixSeconds()},
                 {"model", inquiry.model},
                 {"instructions", repeat("instructions", nullptr)},
                 {"tools", repeat("tools", list())},
                 {"tool_choice", repeat("tool_choice", "auto")},
                 {"parallel_tool_calls", inquiry.request.toolChoice.parallel},
                 {"max_output_tokens", inquiry.request.maxGenerateLength},
                 {"temperature", inquiry.request.temperature},
                 {"top_p", inquiry.request.topP},
                 {"reasoning", repeat("reasoning", nullptr)},
                 {"text", repeat("text", object({{"format", object({{"type", "text"}})}}))},
                 {"metadata", repeat("metadata", object())}});
}

class ResponseGeneration final : public BlockGeneration {
 public:
  ResponseGeneration(const Service& service, const Inquiry& inquiry, Replies replies, JsonText head, ClientTools tools)
      : BlockGeneration(service, Dialect::kOpenAi, inquiry, std::move(replies)),
        head_(std::move(head)),
        tools_(std::move(tools)) {}

 private:
  void begin() override {
    if (!streams()) return;
    for (const std::string_view type : {"response.created", "response.in_progress"}) {
      emit(type, {{"response", responseOf("in_progress").with("usage", nullptr)}});
    }
  }

  void open(const Block& block) override {
    const bool isCall = block.kind == Block::Kind::kCall;
    itemId_ = newId(isCall ? "fc_" : block.kind == Block::Kind::kThought ? "rs_" : "msg_");
    emit("response.output_item.added", {{"output_index", output_.size()}, {"item", itemOf(block, "in_progress")}});
    if (!isCall) emitOfItem("response.content_part.added", {{"content_index", 0}, {"part", partOf(block)}});
  }

  void add(const Block& block, std::string_view text) override { emitText(block, "delta", "delta", text); }

  void close(const Block& block, bool cutShort) override {
    if (block.kind != Block::Kind::kCall) {
      emitText(block, "done", "text", block.text);
      emitOfItem("response.content_part.done", {{"content_index", 0}, {"part", partOf(block)}});
    } else if (const ClientTool tool = toolOf(block.call); tool.isCustom) {
      const std::string input = inputOf(block.call);
      emitOfItem("response.custom_tool_call_input.delta", {{"delta", input}});
      emitOfItem("response.custom_tool_call_input.done", {{"input", input}});
    } else {
      emitOfItem("response.function_call_arguments.delta", {{"delta", block.call.arguments}});
      emitOfItem("response.function_call_arguments.done", {{"name", tool.name}, {"arguments", block.call.arguments}});
    }
    JsonText item = itemOf(block, cutShort ? "incomplete" : "completed");
    emit("response.output_item.done", {{"output_index", output_.size()}, {"item", item}});
    output_.push_back(std::move(item));
  }

  JsonText end() override {
    const GenerationResult& result = *choice().result;
    const bool cutShort = choice().ending() == Ending::kLength;
    const JsonText usage = object(
        {{"input_tokens", result.inputTokenCount},
         {"input_tokens_details", object({{"cached_tokens", result.cache.reusedTokens}, {"cache_write_tokens", 0}})},
         {"output_tokens", result.outputIds.size()},
         {"output_tokens_details", object({{"reasoning_tokens", reasoningTokens(result)}})},
         {"total_tokens", result.inputTokenCount + result.outputIds.size()}});
    JsonText whole = withReports(responseOf(cutShort ? "incomplete" : "completed").with("usage", usage), result);
    emit(cutShort ? "response.incomplete" : "response.completed", {{"response", whole}});
    return whole;
  }

  void sendFailure(const Failure& failure) override {
    const JsonText error = object({{"code", "server_error"}, {"message", failure.message}});
    emit("response.failed", {{"response", responseOf("failed", error)}});
  }

  void emit(std::string_view type, JsonText::Members members) {
    sendTyped(type, object({{"sequence_number", sequence_++}}).with(members));
  }

  void emitOfItem(std::string_view type, JsonText::Members members) {
    sendTyped(type, object({{"sequence_number", sequence_++}, {"item_id", itemId_}, {"output_index", output_.size()}})
                        .with(members));
  }

  void emitText(const Block& block, const std::string& stage, std::string_view key, std::string_view text) {
    const bool isThought = block.kind == Block::Kind::kThought;
    emitOfItem((isThought ? "response.reasoning_text." : "response.output_text.") + stage,
               {{"content_index", 0}, {key, text}, {"logprobs", isThought ? JsonText() : list()}});
  }

  JsonText responseOf(std::string_view status, const JsonText& error = nullptr) const {
    const JsonText details = status == "incomplete" ? object({{"reason", "max_output_tokens"}}) : nullptr;
    return JsonText(head_).with(
        {{"status", status}, {"error", error}, {"incomplete_details", details}, {"output", list(output_)}});
  }

  static JsonText partOf(const Block& block) {
    if (block.kind == Block::Kind::kThought) return object({{"type", "reasoning_text"}, {"text", block.text}});
    return object({{"type", "output_text"}, {"text", block.text}, {"annotations", list()}, {"logprobs", list()}});
  }

  JsonText itemOf(const Block& block, std::string_view status) const {
    const bool filled = status != "in_progress";
    JsonText item = object({{"id", itemId_}, {"status", status}});
    if (block.kind != Block::Kind::kCall) {
      item = std::move(item).with("content", filled ? list({partOf(block)}) : list());
      if (block.kind == Block::Kind::kThought)
        return std::move(item).with({{"type", "reasoning"}, {"summary", list()}});
      return std::move(item).with({{"type", "message"}, {"role", "assistant"}});
    }
    const ClientTool tool = toolOf(block.call);
    item =
        std::move(item).with({{"call_id", block.call.id}, {"name", tool.name}, {"namespace", unlessEmpty(tool.space)}});
    if (tool.isCustom) {
      return std::move(item).with({{"type", "custom_tool_call"}, {"input", filled ? inputOf(block.call) : ""}});
    }
    return std::move(item).with({{"type", "function_call"}, {"arguments", filled ? block.call.arguments : ""}});
  }

  ClientTool toolOf(const ToolCall& call) const {
    const auto found = tools_.find(call.name);
    return found == tools_.end() ? ClientTool{call.name} : found->second;
  }

  static std::string inputOf(const ToolCall& call) {
    return JsonField(parseJson(call.arguments, "the model's call"))["input"].as<std::string>();
  }

  JsonText head_;
  ClientTools tools_;
  std::vector<JsonText> output_;  // the items that have closed
  std::string itemId_;            // of the one that is open
  int64_t sequence_ = 0;
};

}  // namespace

Outcome createResponse(const Service& service, const HttpRequest& http, const Wake& wake) {
  const Body body(service, http);
  Inquiry inquiry = readInquiry(service, http, body);
  ClientTools tools = readResponsesInput(service, body, inquiry.request);
  auto answer = [&service, wake, head = headOf(body, inquiry), tools = std::move(tools)](const Inquiry& heard) {
    return std::make_unique<ResponseGeneration>(service, heard, serveChat(service, heard, 1, wake), head, tools);
  };
  return afterHearing(service, Dialect::kOpenAi, std::move(inquiry), wake, std::move(answer));
}

}  // namespace reprise::server
