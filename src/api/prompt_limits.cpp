#include "api/prompt_limits.h"

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"
#include "engine/job.h"

namespace reprise {
namespace {

// Only a start of the prompt has been counted. Agents shorten theirs by the number, so that is scaled to the whole.
class ContextFarExceeded : public ContextExceeded {
 public:
  ContextFarExceeded(int64_t tokens, int64_t estimate, int context) : ContextExceeded(estimate, context) {
    Error::operator=({kind(), fmt::format("the prompt has over {} tokens but the context holds {}. Shorten it or raise "
                                          "--context.",
                                          withCommas(tokens), withCommas(context))});
  }
};

}  // namespace

// Twice the context leaves ample room for the tokens that the cuts add.
void refuseFarTooLong(const Tokenizer& tokenizer, std::string_view text, int context) {
  constexpr size_t kPieceBytes = size_t{64} << 10;
  if (text.size() <= 16 * kPieceBytes) return;
  int64_t tokens = 0;
  for (size_t end = kPieceBytes; end < text.size(); end += kPieceBytes) {
    tokens += std::ssize(tokenizer.encode(text.substr(end - kPieceBytes, kPieceBytes)));
    if (tokens <= int64_t{2} * context) continue;
    throw ContextFarExceeded(tokens, tokens * std::ssize(text) / static_cast<int64_t>(end), context);
  }
}

void refuseFarTooLong(const Tokenizer& tokenizer, std::span<const Message> messages, int context) {
  for (const Message& message : messages) {
    if (message.role == "assistant") continue;
    for (const Message::MessageContent& part : message.contents) {
      if (part.type == "text") refuseFarTooLong(tokenizer, part.content, context);
    }
  }
}

void checkMessageCount(std::span<const Message> messages) {
  size_t count = 0;
  for (const Message& message : messages) {
    count += std::max<size_t>(message.contents.size() + message.toolCalls.size(), 1);
  }
  checkMessageCount(count);
}

void checkMessageCount(size_t count) {
  constexpr size_t kMost = 1 << 16;
  if (count <= kMost) return;
  fail(ErrorKind::kCapacity,
       "the prompt has at least {} messages, counting each part and call, but may have {}. Send fewer.",
       withCommas(static_cast<int64_t>(count)), withCommas(kMost));
}

}  // namespace reprise
