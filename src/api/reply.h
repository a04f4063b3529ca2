#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/attachments.h"
#include "engine/channel.h"
#include "reprise/runtime.h"
#include "text/answer_parser.h"
#include "text/tokenizer.h"

namespace reprise {

// What the answers to one request share.
struct Question {
  std::vector<int32_t> tokens;
  FormattedRequest formatted;
  std::vector<std::string> stopStrings;
  Attachments attachments;  // their places alone
};

// The reader's end of one answer. Strings and vectors are built here, on the reader's thread. Any thread may call it,
// and destroying it cancels the answer.
class Reply {
 public:
  Reply(Tokenizer tokenizer, std::shared_ptr<const Question> question, std::shared_ptr<Channel> channel,
        const AnswerParser& parser = {});
  ~Reply();
  Reply(const Reply&) = delete;
  Reply& operator=(const Reply&) = delete;

  // As in RequestHandle. A timeout of 0 never waits.
  StreamChunk next(std::optional<std::chrono::milliseconds> timeout);
  // In place of `next`, for a reader that must not allocate. It never waits, reads at most that much of the answer, and
  // sets only the chunk's `text`, `reasoning` and `finishReason`. True where more is there to read.
  bool nextText(size_t mostBytes, StreamChunk& chunk);
  GenerationResult result() const;
  void cancel() { channel_->cancel(); }
  bool finished() const { return channel_->status().finished(); }
  PrefillProgress prefillProgress() const;

  // What the result's `cache.reusedTokens` will be, once the answer has a token.
  int reusedTokens() const { return channel_->reused(); }

  const Question& question() const { return *question_; }
  // These two are for a second reader: see AnswerFeed.
  std::shared_ptr<const Channel> channel() const { return channel_; }
  const AnswerParser& freshParser() const { return freshParser_; }

  // With `numLogprobs` above 0: that of the answer's token at this place, which `next` or `result` has given.
  float logprob(size_t token) const { return channel_->score(token).logprob; }
  // With Serving::scorePrompt, once the answer has a token: for the prompt's token at a place from 1 on.
  TokenScore promptScore(size_t token) const { return channel_->promptScore(token); }
  // The one that ended the answer, or else empty.
  std::string stopString() const;

 private:
  StreamChunk read(Channel::Mark from, const Channel::Status& status, AnswerParser& parser) const;

  Tokenizer tokenizer_;
  std::shared_ptr<const Question> question_;
  std::shared_ptr<Channel> channel_;
  const AnswerParser freshParser_;

  // Of `next`.
  std::mutex mutex_;
  Channel::Mark taken_;
  AnswerParser parser_;
  bool drained_ = false;
};

struct RequestHandle::State {
  std::unique_ptr<Reply> reply;
};

}  // namespace reprise
