#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/reply.h"
#include "server/protocols/failure.h"
#include "server/protocols/inquiry.h"
#include "server/protocols/json_text.h"

namespace reprise::server {

enum class Ending { kEndToken, kStopString, kLength, kToolCalls };

// Drives the replies to one request, streamed or not. A protocol says only how to write them.
class Generation : public Answer {
 public:
  bool streams() const final { return streams_; }
  size_t places() const final { return choices_.size(); }
  bool advance(std::string& events) final;
  std::string_view keepAlive() const override { return kKeepAliveComment; }
  HttpResponse response() final { return std::move(response_); }

 protected:
  struct Choice {
    std::unique_ptr<Reply> reply;
    std::optional<ToolCall> openCall;        // one that has begun
    std::vector<ToolCall> newCalls;          // those that the latest chunk completed
    std::optional<GenerationResult> result;  // from the last chunk on

    Ending ending() const;
  };

  Generation(const Service& service, Dialect dialect, const Inquiry& inquiry, Replies replies);

  virtual void begin() {}
  // Where the answer is not streamed, one chunk holds all of a choice.
  virtual void take(size_t index, const StreamChunk& chunk) = 0;
  // For what an answer has beside its tokens. It is called after them, and says whether that is over.
  virtual bool pullRest() { return true; }
  // Sends the last events, and returns the body for a client that does not stream.
  virtual JsonText end() = 0;
  virtual void sendFailure(const Failure& failure) = 0;

  // These do nothing where the answer is not streamed. A typed event has its name as its `type` too.
  void send(std::string_view data, std::string_view name = {});
  void sendTyped(std::string_view type, JsonText event);

  const std::vector<Choice>& choices() const { return choices_; }
  const std::string& model() const { return model_; }
  const Tokenizer& tokenizer() const;
  int64_t reasoningTokens(const GenerationResult& result) const;

 private:
  bool pull(size_t index);
  bool pullAll();

  const Service& service_;
  Dialect dialect_;
  std::string model_;
  bool streams_;
  std::vector<Choice> choices_;
  bool begun_ = false;
  std::string events_;
  HttpResponse response_;
};

// For the protocols whose one answer is a list of thoughts, texts and calls. A call is held back until it is whole,
// since their clients run it as soon as its block closes.
class BlockGeneration : public Generation {
 protected:
  struct Block {
    enum class Kind { kThought, kText, kCall };
    Kind kind = Kind::kText;
    std::string text;
    ToolCall call;
  };

  using Generation::Generation;

  void take(size_t index, const StreamChunk& chunk) override;

  // Each is about `blocks().back()`. A call opens and closes with nothing added.
  virtual void open(const Block& block) = 0;
  virtual void add(const Block& block, std::string_view text) = 0;
  virtual void close(const Block& block, bool cutShort) = 0;

  const Choice& choice() const { return choices().front(); }
  const std::vector<Block>& blocks() const { return blocks_; }

 private:
  void start(Block block);
  void append(Block::Kind kind, std::string_view text);
  void closeLast(bool cutShort);

  std::vector<Block> blocks_;
  bool lastIsOpen_ = false;
};

// The object with our own `cache`, `timing` and `speculation` added.
JsonText withReports(JsonText body, const GenerationResult& result);

std::string newId(std::string_view prefix);
int64_t unixSeconds();

}  // namespace reprise::server
