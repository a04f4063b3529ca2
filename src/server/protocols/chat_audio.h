#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/audio/formats.h"
#include "server/audio/narrator.h"
#include "server/protocols/inquiry.h"
#include "server/protocols/json_text.h"

// The `audio` of a chat completion's request, messages and answers.
namespace reprise::server {

struct AudioOrder {
  AudioFormat format;
  std::string params;  // for the talker
};

// Nothing where the request asks for text alone.
std::optional<AudioOrder> readAudioOrder(const Service& service, const Body& body, const Inquiry& inquiry);

// What an earlier answer said, given its `audio`.
std::string transcriptOf(const Service& service, const JsonField& audio);

// Writes one choice's `audio` objects. No call waits.
class AnswerAudio {
 public:
  AnswerAudio(Narrator& narrator, const AudioOrder& order, const Reply& reply, bool streams, const Wake& wake);

  // These two are for a stream, and give no value where there is nothing new.
  JsonText transcript(std::string_view text);
  JsonText pull();

  // After `pull`: whether all the sound is out, or for an answer that is not streamed, ready.
  bool over() const { return over_; }
  bool cutShort() const { return status_ == Narrator::Speech::Status::kCutShort; }
  // The last of a stream, or the whole.
  JsonText close(const std::string& transcript);

 private:
  JsonText idOnce();
  void encodeWhole();

  Narrator& narrator_;
  AudioFormat format_;
  bool streams_;
  Wake wake_;
  std::string id_;
  bool namedId_ = false;
  Narrator::Speech speech_;
  Narrator::Speech::Status status_ = Narrator::Speech::Status::kUnderWay;
  Audio sound_{kSpokenRate};
  std::unique_ptr<Answer> encoding_;
  std::string data_;
  bool over_ = false;
};

}  // namespace reprise::server
