#include "server/audio/worker.h"

#include <exception>
#include <optional>
#include <utility>

#include "server/protocols/failure.h"

namespace reprise::server {

// Its answer owns it, and the thread too while it runs. So one that is cancelled in the queue is freed at once.
class Worker::Task final : public Outlet {
 public:
  Task(Work work, Wake wake, std::string_view streamType, std::atomic<int>& load)
      : work_(std::move(work)), wake_(std::move(wake)), streamType_(streamType), load_(load) {
    ++load_;
  }
  ~Task() override { --load_; }
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  void run() {
    Outcome outcome;
    try {
      outcome = std::exchange(work_, nullptr)(*this);
    } catch (const std::exception&) {
      HttpResponse failure = failureResponse(Dialect::kOpenAi, currentFailure(Dialect::kOpenAi));
      if (sendsEvents()) send(asEvent(failure.body));
      outcome = std::move(failure);
    }
    const std::lock_guard lock(mutex_);
    if (auto* response = std::get_if<HttpResponse>(&outcome)) {
      response_ = std::move(*response);
    } else {
      successor_ = std::move(std::get<std::unique_ptr<Answer>>(outcome));
    }
    if (!cancelled_) wake_();
  }

  bool cancelled() const override { return cancelled_; }

  void send(std::string_view bytes) override {
    const std::lock_guard lock(mutex_);
    unsent_ += bytes;
    if (!cancelled_) wake_();
  }

 private:
  friend class TaskAnswer;

  bool sendsEvents() const { return streamType_ == kEventStream; }

  Work work_;
  const Wake wake_;
  const std::string streamType_;
  std::atomic<int>& load_;
  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  std::string unsent_;
  std::optional<HttpResponse> response_;
  std::unique_ptr<Answer> successor_;
};

class Worker::TaskAnswer final : public Answer {
 public:
  explicit TaskAnswer(std::shared_ptr<Task> task) : task_(std::move(task)), streams_(task_->sendsEvents()) {}
  ~TaskAnswer() override {
    if (!task_) return;
    const std::lock_guard lock(task_->mutex_);
    task_->cancelled_ = true;
  }
  TaskAnswer(const TaskAnswer&) = delete;
  TaskAnswer& operator=(const TaskAnswer&) = delete;

  bool streams() const override { return successor_ ? successor_->streams() : streams_; }
  std::string_view streamType() const override { return successor_ ? successor_->streamType() : task_->streamType_; }
  size_t places() const override { return successor_ ? successor_->places() : 1; }
  HttpResponse response() override { return successor_ ? successor_->response() : std::move(*task_->response_); }

  std::string_view keepAlive() const override {
    if (successor_) return successor_->keepAlive();
    return task_->sendsEvents() ? kKeepAliveComment : "";
  }

  bool advance(std::string& events) override {
    if (!successor_) {
      const bool over = advanceTask(events);
      if (!successor_) return over;
      task_.reset();
    }
    return successor_->advance(events);
  }

 private:
  bool advanceTask(std::string& events) {
    const std::lock_guard lock(task_->mutex_);
    successor_ = std::move(task_->successor_);
    const std::optional<HttpResponse>& response = task_->response_;
    if (response && response->status != 200 && !task_->sendsEvents()) {
      // Audio has no way to carry an error.
      if (streams_) throw Error(ErrorKind::kInternal, response->body);
      return true;
    }
    streams_ = streams_ || !task_->unsent_.empty();
    events += std::exchange(task_->unsent_, {});
    return response.has_value();
  }

  // Just one of these two is there.
  std::shared_ptr<Task> task_;
  std::unique_ptr<Answer> successor_;
  bool streams_;
};

Worker::Worker() : thread_([this] { runAll(); }) {}

Worker::~Worker() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

std::unique_ptr<Answer> Worker::start(Work work, const Wake& wake, std::string_view streamType) {
  const auto task = std::make_shared<Task>(std::move(work), wake, streamType, load_);
  const std::lock_guard lock(mutex_);
  std::erase_if(waiting_, [](const std::weak_ptr<Task>& earlier) { return earlier.expired(); });
  waiting_.push_back(task);
  changed_.notify_all();
  return std::make_unique<TaskAnswer>(task);
}

void Worker::awaitIdle() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !working_; });
}

void Worker::runAll() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return closing_ || !waiting_.empty(); });
    if (closing_) return;
    std::shared_ptr<Task> task = waiting_.front().lock();
    waiting_.pop_front();
    working_ = true;
    lock.unlock();
    if (task) task->run();
    task.reset();
    lock.lock();
    working_ = false;
    changed_.notify_all();
  }
}

}  // namespace reprise::server
