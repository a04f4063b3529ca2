#include "server/audio/narrator.h"

#include <atomic>
#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "api/answer_feed.h"
#include "server/audio/formats.h"

namespace reprise::server {

struct Narrator::Task {
  Task(const Reply& reply, std::string params, Wake wake)
      : feed(reply), params(std::move(params)), wake(std::move(wake)) {}

  void tell() {
    const std::lock_guard lock(waking);
    if (!cancelled) wake();
  }

  // The narrator's thread alone uses these.
  AnswerFeed feed;
  const std::string params;
  pipeline::StreamChannel tokens;
  int64_t written = 0;
  std::optional<pipeline::RequestId> request;

  pipeline::StreamChannel sound;  // with no bound, so that the talker never waits for a client
  std::optional<Error> error;     // set before the status
  std::atomic<Speech::Status> status = Speech::Status::kUnderWay;

  std::mutex waking;
  const Wake wake;
  std::atomic<bool> cancelled = false;
};

Narrator::Speech::Speech(Narrator& narrator, const Reply& reply, std::string params, const Wake& wake)
    : narrator_(narrator), task_(std::make_shared<Task>(reply, std::move(params), wake)) {
  narrator.facts_.checkPrompt(task_->feed.prompt().as<pipeline::PromptRow>());
  {
    const std::lock_guard lock(narrator.mutex_);
    narrator.arrivals_.push_back(task_);
  }
  ++narrator.load_;
  narrator.nudge();
}

Narrator::Speech::~Speech() {
  {
    const std::lock_guard lock(task_->waking);
    task_->cancelled = true;
  }
  --narrator_.load_;
  narrator_.nudge();
}

Narrator::Speech::Status Narrator::Speech::pull(std::vector<float>& samples) {
  const Status status = task_->status;
  if (status != Status::kUnderWay && task_->error) throw Error(*task_->error);
  const pipeline::Chunk chunk = task_->sound.read(std::chrono::milliseconds(0));
  samples.insert(samples.end(), chunk.samples().begin(), chunk.samples().end());
  narrator_.spokenSeconds_ += static_cast<double>(chunk.samples().size()) / kSpokenRate;
  return status;
}

Narrator::Narrator(pipeline::Pipeline& pipeline, std::string talker)
    : pipeline_(pipeline),
      talker_(std::move(talker)),
      facts_(pipeline::factsOf(pipeline.stage(talker_))),
      thread_([this] { run(); }) {}

Narrator::~Narrator() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  nudge();
  thread_.join();
}

Wake Narrator::alsoWoken(Wake wake) {
  return [this, wake = std::move(wake)] {
    nudge();
    wake();
  };
}

void Narrator::nudge() {
  const std::lock_guard lock(mutex_);
  hasNews_ = true;
  nudged_.notify_one();
}

void Narrator::run() {
  std::vector<std::shared_ptr<Task>> tasks;
  for (bool closing = false; !closing || !tasks.empty();) {
    {
      std::unique_lock lock(mutex_);
      nudged_.wait(lock, [this] { return hasNews_; });
      hasNews_ = false;
      closing = closing_;
      tasks.insert(tasks.end(), arrivals_.begin(), arrivals_.end());
      arrivals_.clear();
    }
    std::erase_if(tasks, [this](const std::shared_ptr<Task>& task) {
      const bool over = tend(*task);
      if (over) task->tell();
      return over;
    });
  }
}

// True once the pipeline has no more use for it.
bool Narrator::tend(Task& task) {
  task.feed.update();
  const pipeline::PortValue tokens = task.feed.tokens();
  if (!task.request) {
    if (task.cancelled || (tokens.rows() == 0 && tokens.complete)) {
      task.status = Speech::Status::kWhole;
      return true;
    }
    // Until there is something to say, it would only keep others from the talker.
    if (tokens.rows() == 0) return false;
    submit(task);
  }
  if (task.cancelled) pipeline_.cancel(*task.request);
  if (tokens.rows() > task.written) task.tokens.write(tokens.slice(task.written, tokens.rows() - task.written));
  task.written = tokens.rows();
  if (tokens.complete) task.tokens.close();
  if (!pipeline_.finished(*task.request)) return false;

  const pipeline::Result result = pipeline_.take(*task.request);
  task.error = result.error;
  const bool cut = result.diagnostics()[talker_]["finish_reason"] == "length";
  task.status = cut ? Speech::Status::kCutShort : Speech::Status::kWhole;
  return true;
}

void Narrator::submit(Task& task) {
  pipeline::Request request{.streams = {{"request:tokens", &task.tokens}},
                            .audioSink = &task.sound,
                            .wake = alsoWoken([&task] { task.tell(); })};
  request.payload.bind("request:prompt", task.feed.prompt());
  request.payload.bind("request:hidden", task.feed.hidden());
  request.payload.bind("request:params", pipeline::jsonValue(task.params));
  task.request = pipeline_.submit(std::move(request));
}

}  // namespace reprise::server
