#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "api/memo.h"
#include "server/audio/worker.h"

namespace reprise {
class Reply;
namespace pipeline {
class Pipeline;
}
}  // namespace reprise

namespace reprise::server {

// What speaks a chat's answers: a started pipeline that turns request:prompt, request:hidden, request:tokens and
// request:params into audio. Any thread may call it.
class Narrator {
 public:
  // One answer's speech. No call waits, and destroying it cancels the speech.
  class Speech {
   public:
    // `reply` was asked to keep its hidden states.
    Speech(Narrator& narrator, const Reply& reply, std::string params, const Wake& wake);
    ~Speech();
    Speech(const Speech&) = delete;
    Speech& operator=(const Speech&) = delete;

    // Passes on what the reply has written, and appends the samples that are ready. True once there will be no more.
    bool pull(std::vector<float>& samples);

   private:
    friend class Narrator;
    struct State;

    void submit();

    Narrator& narrator_;
    std::shared_ptr<State> state_;
  };

  Narrator(pipeline::Pipeline& pipeline, std::vector<std::string> speakers)
      : pipeline_(pipeline), speakers_(std::move(speakers)) {}
  // Every Speech must be gone by then.
  ~Narrator();
  Narrator(const Narrator&) = delete;
  Narrator& operator=(const Narrator&) = delete;

  const std::vector<std::string>& speakers() const { return speakers_; }
  // Of the latest answers, by their audio's id, which is all that a client need send back.
  Memo<std::string>& transcripts() { return transcripts_; }
  Worker& worker() { return worker_; }

 private:
  void dropEnded();

  pipeline::Pipeline& pipeline_;
  const std::vector<std::string> speakers_;
  Memo<std::string> transcripts_{1024};
  std::mutex mutex_;
  // The pipeline borrows from these until its stages have left the step that they are in.
  std::list<std::shared_ptr<Speech::State>> cancelled_;
  Worker worker_;
};

}  // namespace reprise::server
