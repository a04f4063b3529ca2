#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/protocols/generation.h"

namespace reprise::server {

// What completions and chat completions share: a list of choices in one envelope, and the usage of all.
class ChoiceGeneration : public Generation {
 public:
  struct Envelope {
    std::string_view idPrefix;
    std::string_view wholeType;
    std::string_view chunkType;
    int choicesPerPrompt = 1;
    bool streamsUsage = false;
    bool dropsAnswers = false;  // only the prompts are wanted
  };

 protected:
  ChoiceGeneration(const Service& service, const Inquiry& inquiry, Replies replies, const Envelope& envelope);

  // Sends a chunk with these members of a choice, or keeps them for the whole. `last` adds why the choice ended, which
  // with `cutShort` is its length.
  void put(size_t index, JsonText::Members members, bool last, bool cutShort = false);

  const Envelope& envelope() const { return envelope_; }

 private:
  JsonText end() final;
  void sendFailure(const Failure& failure) final;
  JsonText usage() const;

  Envelope envelope_;
  JsonText head_;
  std::vector<JsonText> wholeChoices_;
};

// A request's logprobs, the top ones included, may all have to be held at once.
int64_t maxLogprobs(const Service& service);
// Keeps a request's answers together within the memory that is set aside: too much of what each gets a copy of is
// refused, and answers with logprobs end where no more fit.
void boundAnswers(const Service& service, int64_t answers, GenerationSettings& settings);

int readChoices(const Body& body);
bool readStreamsUsage(const Body& body);

// JSON has no infinities. OpenAI writes this number for a token that is out of the question.
inline float finiteLogprob(float logprob) { return logprob > -9999 ? logprob : -9999; }

}  // namespace reprise::server
