#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "api/memo.h"
#include "pipeline/runners/talker/talker.h"
#include "reprise/pipeline.h"
#include "server/audio/worker.h"

namespace reprise {
class Reply;
}

namespace reprise::server {

// What speaks a chat's answers. Its own thread passes their tokens on, so a client that stops reading keeps no place in
// the talker. Any thread may call it.
class Narrator {
  struct Task;

 public:
  // One answer's speech. No call waits, and destroying it cancels the speech.
  class Speech {
   public:
    enum class Status { kUnderWay, kWhole, kCutShort };

    // `reply` was asked to keep its hidden states, and wakes through `alsoWoken`. Throws where it cannot be spoken.
    Speech(Narrator& narrator, const Reply& reply, std::string params, const Wake& wake);
    ~Speech();
    Speech(const Speech&) = delete;
    Speech& operator=(const Speech&) = delete;

    // Appends the samples that are ready.
    Status pull(std::vector<float>& samples);

   private:
    Narrator& narrator_;
    std::shared_ptr<Task> task_;
  };

  // The pipeline is started, and turns request:prompt, request:hidden, request:tokens and request:params into audio.
  Narrator(pipeline::Pipeline& pipeline, std::string talker);
  // Every Speech must be gone by then.
  ~Narrator();
  Narrator(const Narrator&) = delete;
  Narrator& operator=(const Narrator&) = delete;

  Wake alsoWoken(Wake wake);

  const std::vector<std::string>& speakers() const { return facts_.speakers; }
  // Of the latest answers, by their audio's id, which is all that a client need send back.
  Memo<std::string>& transcripts() { return transcripts_; }
  Worker& worker() { return worker_; }

  // Answers that are being spoken, or wait to be.
  int load() const { return load_; }
  double spokenSeconds() const { return spokenSeconds_; }

 private:
  void nudge();
  void run();
  bool tend(Task& task);
  void submit(Task& task);

  pipeline::Pipeline& pipeline_;
  const std::string talker_;
  const pipeline::TalkerFacts facts_;
  Memo<std::string> transcripts_{1024};
  Worker worker_;
  std::atomic<int> load_ = 0;
  std::atomic<double> spokenSeconds_ = 0;

  std::mutex mutex_;
  std::condition_variable nudged_;
  bool hasNews_ = false;
  bool closing_ = false;
  std::vector<std::shared_ptr<Task>> arrivals_;
  std::thread thread_;
};

}  // namespace reprise::server
