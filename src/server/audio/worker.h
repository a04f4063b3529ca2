#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "server/exchange.h"

namespace reprise::server {

// Where a piece of work puts its answer.
class Outlet {
 public:
  virtual ~Outlet() = default;

  // The client has gone, so the work should return.
  virtual bool cancelled() const = 0;

  // Adds to a stream. One that is no event stream begins only here, so that an earlier failure keeps its status.
  virtual void send(std::string_view bytes) = 0;
};

// A thread for answers whose work blocks. It takes them one at a time, in their order.
class Worker {
 public:
  // Unless it has streamed, what it returns is the response, or an answer that takes over. What it throws becomes an
  // error in OpenAI's shape.
  using Work = std::function<Outcome(Outlet&)>;

  Worker();
  // Every answer must be gone by then.
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // `streamType` is the content type of what the work sends, if it sends.
  std::unique_ptr<Answer> start(Work work, const Wake& wake, std::string_view streamType = {});

  // Waits for the work under way, which may outlast its answer by a moment.
  void awaitIdle();

  // Running or waiting.
  int load() const { return load_; }

 private:
  class Task;
  class TaskAnswer;

  void runAll();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::weak_ptr<Task>> waiting_;
  bool working_ = false;
  bool closing_ = false;
  std::atomic<int> load_ = 0;
  std::thread thread_;
};

}  // namespace reprise::server
