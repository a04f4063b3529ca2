#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/byte_range.h"

namespace reprise {

struct Checkpoint;
struct TokenizerModel;

// The tokens that a tokenizer's files give a role.
struct SpecialTokens {
  std::optional<int32_t> bos, eos, pad, unk;
  // Only a GGUF names these: the ends of a turn and of a message.
  std::optional<int32_t> eot, eom;
};

enum class Bos {
  kAsWritten,  // Nothing is added.
  kIfWanted,   // One is added if this tokenizer adds one and the text does not start with it.
};

// Byte-pair encoding with the ids of Hugging Face's tokenizers. It never changes, so threads may share it, and copies
// are cheap.
class Tokenizer {
 public:
  // Reads the GGUF's vocabulary, or else the tokenizer files in the checkpoint's folder.
  static Tokenizer load(const Checkpoint& checkpoint);
  explicit Tokenizer(TokenizerModel model);

  // `plain` marks users' text: a control token that overlaps it is encoded as ordinary text.
  // Invalid UTF-8 is read as U+FFFD.
  std::vector<int32_t> encode(std::string_view text, std::span<const ByteRange> plain = {},
                              Bos bos = Bos::kAsWritten) const;

  // One more than the highest id. A model's embedding may have more rows.
  int32_t size() const;

  // What a token stands for, which may be part of a character. Empty for an id outside the vocabulary.
  std::string_view bytes(int32_t id) const;
  size_t maxTokenBytes() const;

  // The one token that stands for exactly this text, such as "<|im_end|>".
  std::optional<int32_t> find(std::string_view text) const;

  // Control tokens mark structure, such as the end of a turn, and users' text never yields them.
  bool isControl(int32_t id) const;

  const SpecialTokens& special() const;
  bool addsBos() const;

  // The text of a special token as a chat template writes it, or "" where there is none: text(special().bos).
  std::string text(std::optional<int32_t> id) const;

  const TokenizerModel& model() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace reprise
