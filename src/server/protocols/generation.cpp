#include "server/protocols/generation.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>

#include "api/report_json.h"
#include "engine/current_error.h"

namespace reprise::server {

Ending Generation::Choice::ending() const {
  if (openCall || result->finishReason == FinishReason::kLength) return Ending::kLength;
  if (!result->toolCalls.empty()) return Ending::kToolCalls;
  return result->finishReason == FinishReason::kStopWords ? Ending::kStopString : Ending::kEndToken;
}

Generation::Generation(const Service& service, Dialect dialect, const Inquiry& inquiry, Replies replies)
    : service_(service), dialect_(dialect), model_(inquiry.model), streams_(inquiry.streams) {
  for (std::unique_ptr<Reply>& reply : replies) choices_.push_back({std::move(reply)});
}

bool Generation::advance(std::string& events) {
  bool over = true;
  try {
    over = pullAll();
  } catch (const std::exception&) {
    Failure failure = currentFailure(dialect_);
    // The request was accepted, so the same one may well find room later.
    if (currentError().kind() == ErrorKind::kCapacity) failure.status = 503;
    sendFailure(failure);
    response_ = failureResponse(dialect_, failure);
  }
  events += events_;
  events_.clear();
  return over;
}

bool Generation::pullAll() {
  if (!std::exchange(begun_, true)) begin();
  bool over = true;
  for (size_t index = 0; index < choices_.size(); ++index) over = pull(index) && over;
  over = pullRest() && over;
  if (over) response_.body = end().text();
  return over;
}

// True once the choice has ended.
bool Generation::pull(size_t index) {
  Choice& choice = choices_[index];
  if (choice.result) return true;
  if (!streams_ && !choice.reply->finished()) return false;
  const StreamChunk chunk = choice.reply->next(std::chrono::milliseconds(0));
  if (chunk.finishReason != FinishReason::kNotFinished) {
    choice.result = choice.reply->result();
    if (service_.onResult) service_.onResult(*choice.result);
    // The chunks have them, and they are most of a result.
    choice.result->logprobs.clear();
    if (choice.result->error) throw Error(*choice.result->error);
    if (chunk.finishReason == FinishReason::kCancelled) {
      throw Error(ErrorKind::kCapacity, "the server stopped before the answer ended. Send the request again.");
    }
  } else if (chunk.tokenIds.empty()) {
    return false;
  }

  choice.newCalls.clear();
  for (const ToolCallDelta& delta : chunk.toolCalls) {
    if (!choice.openCall || !delta.part.name.empty()) choice.openCall = ToolCall{delta.part.id, delta.part.name};
    choice.openCall->arguments += delta.part.arguments;
    if (delta.complete) choice.newCalls.push_back(*std::exchange(choice.openCall, std::nullopt));
  }
  take(index, chunk);
  return choice.result.has_value();
}

void Generation::send(std::string_view data, std::string_view name) {
  if (streams_) events_ += asEvent(data, name);
}

void Generation::sendTyped(std::string_view type, JsonText event) {
  send(std::move(event).with("type", type).text(), type);
}

const Tokenizer& Generation::tokenizer() const { return service_.generator().model().tokenizer; }

// The answer is split as text, so its thoughts are encoded again to count them.
int64_t Generation::reasoningTokens(const GenerationResult& result) const {
  if (result.reasoningText.empty()) return 0;
  return std::min(std::ssize(tokenizer().encode(result.reasoningText)), std::ssize(result.outputIds));
}

void BlockGeneration::take(size_t /*index*/, const StreamChunk& chunk) {
  append(Block::Kind::kThought, chunk.reasoning);
  append(Block::Kind::kText, chunk.text);
  for (const ToolCall& call : choice().newCalls) {
    start({.kind = Block::Kind::kCall, .call = call});
    closeLast(false);
  }
  if (!choice().result) return;
  // Clients read the first block without looking whether there is one.
  if (blocks_.empty()) start({});
  closeLast(choice().ending() == Ending::kLength);
}

void BlockGeneration::start(Block block) {
  closeLast(false);
  open(blocks_.emplace_back(std::move(block)));
  lastIsOpen_ = true;
}

void BlockGeneration::append(Block::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (!lastIsOpen_ || blocks_.back().kind != kind) start({kind});
  blocks_.back().text += text;
  add(blocks_.back(), text);
}

void BlockGeneration::closeLast(bool cutShort) {
  if (std::exchange(lastIsOpen_, false)) close(blocks_.back(), cutShort);
}

JsonText withReports(JsonText body, const GenerationResult& result) {
  return std::move(body).with({{"cache", JsonText::of(cacheToJson(result.cache))},
                               {"timing", JsonText::of(timingToJson(result.timing))},
                               {"speculation", JsonText::of(speculationToJson(result.speculation))}});
}

std::string newId(std::string_view prefix) {
  thread_local std::random_device device;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, device(), device(), device());
}

int64_t unixSeconds() {
  return std::chrono::duration_cast<std::chrono::seconds>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace reprise::server
