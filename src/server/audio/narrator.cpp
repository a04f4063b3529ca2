#include "server/audio/narrator.h"

#include <chrono>
#include <optional>

#include "api/answer_feed.h"
#include "reprise/pipeline.h"

namespace reprise::server {

struct Narrator::Speech::State {
  State(const Reply& reply, std::string params, Wake wake)
      : feed(reply), params(std::move(params)), wake(std::move(wake)) {}

  AnswerFeed feed;
  const std::string params;
  pipeline::StreamChannel tokens;
  int64_t written = 0;
  // It has no bound, so that a slow client does not keep its place in the talker.
  pipeline::StreamChannel sound;
  std::optional<pipeline::RequestId> request;  // until it is taken
  bool over = false;

  std::mutex waking;
  Wake wake;  // empty once the answer is gone
};

Narrator::Speech::Speech(Narrator& narrator, const Reply& reply, std::string params, const Wake& wake)
    : narrator_(narrator), state_(std::make_shared<State>(reply, std::move(params), wake)) {}

Narrator::Speech::~Speech() {
  if (state_->request) {
    {
      const std::lock_guard lock(state_->waking);
      state_->wake = nullptr;
    }
    narrator_.pipeline_.cancel(*state_->request);
    const std::lock_guard lock(narrator_.mutex_);
    narrator_.cancelled_.push_back(std::move(state_));
  }
  narrator_.dropEnded();
}

void Narrator::Speech::submit() {
  State& state = *state_;
  pipeline::Request request{.streams = {{"request:tokens", &state.tokens}}, .audioSink = &state.sound};
  request.payload.bind("request:prompt", state.feed.prompt());
  request.payload.bind("request:hidden", state.feed.hidden());
  request.payload.bind("request:params", pipeline::jsonValue(state.params));
  request.wake = [&state] {
    const std::lock_guard lock(state.waking);
    if (state.wake) state.wake();
  };
  state.request = narrator_.pipeline_.submit(std::move(request));
}

bool Narrator::Speech::pull(std::vector<float>& samples) {
  State& state = *state_;
  if (state.over) return true;
  state.feed.update();
  const pipeline::PortValue tokens = state.feed.tokens();
  if (!state.request) {
    // Until there is something to say, it would only keep others from the talker.
    state.over = tokens.rows() == 0 && tokens.complete;
    if (tokens.rows() == 0) return state.over;
    submit();
  }
  if (tokens.rows() > state.written) state.tokens.write(tokens.slice(state.written, tokens.rows() - state.written));
  state.written = tokens.rows();
  if (tokens.complete) state.tokens.close();

  state.over = narrator_.pipeline_.finished(*state.request);
  const pipeline::Chunk chunk = state.sound.read(std::chrono::milliseconds(0));
  samples.insert(samples.end(), chunk.samples().begin(), chunk.samples().end());
  if (!state.over) return false;
  const pipeline::Result result = narrator_.pipeline_.take(*std::exchange(state.request, std::nullopt));
  if (result.error) throw Error(*result.error);
  return true;
}

Narrator::~Narrator() {
  for (const auto& state : cancelled_) pipeline_.take(*state->request);
}

void Narrator::dropEnded() {
  const std::lock_guard lock(mutex_);
  cancelled_.remove_if([&](const auto& state) {
    if (!pipeline_.finished(*state->request)) return false;
    pipeline_.take(*state->request);
    return true;
  });
}

}  // namespace reprise::server
