#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "server/http/site.h"

namespace reprise::server {

// Stands for the engine's side of one answer. Any thread may call it.
class Feed {
 public:
  explicit Feed(Wake wake) : wake_(std::move(wake)) {}

  void push(const std::string& text, bool last = false) {
    const std::lock_guard lock(mutex_);
    text_ += text;
    over_ = last;
    if (wake_) wake_();
  }

  bool take(std::string& text) {
    const std::lock_guard lock(mutex_);
    text += std::exchange(text_, "");
    return over_;
  }

  void abandon() {
    const std::lock_guard lock(mutex_);
    wake_ = nullptr;
    changed_.notify_all();
  }

  bool abandoned(std::chrono::seconds patience = {}) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, patience, [&] { return !wake_; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  Wake wake_;
  std::string text_;
  bool over_ = false;
};

class FedAnswer : public Answer {
 public:
  FedAnswer(std::shared_ptr<Feed> feed, bool streams) : feed_(std::move(feed)), streams_(streams) {}
  ~FedAnswer() override { feed_->abandon(); }

  bool streams() const override { return streams_; }
  bool advance(std::string& events) override { return feed_->take(streams_ ? events : body_); }
  std::string_view keepAlive() const override { return ":\n\n"; }
  HttpResponse response() override { return {.body = body_}; }

 private:
  std::shared_ptr<Feed> feed_;
  bool streams_;
  std::string body_;
};

// /echo answers with the body, /throw throws, and /stream and /whole answer with what a feed is given.
class FakeSite {
 public:
  Site site() {
    using Work = Endpoint::Work;
    const auto echo = [](const HttpRequest& request, const Wake&) { return HttpResponse{.body = request.body}; };
    const auto fail = [](const HttpRequest&, const Wake&) -> Outcome { throw std::runtime_error("out of luck"); };
    const auto generate = [this](const HttpRequest& request, const Wake& wake) -> Outcome {
      const std::lock_guard lock(mutex_);
      feeds_.push_back(std::make_shared<Feed>(wake));
      arrived_.notify_all();
      return std::make_unique<FedAnswer>(feeds_.back(), request.path == "/stream");
    };
    return {.endpoints = {{"POST", "/echo", echo, Work::kSlow},
                          {"POST", "/throw", fail, Work::kSlow},
                          {"POST", "/stream", generate, Work::kGenerating},
                          {"POST", "/whole", generate, Work::kGenerating}}};
  }

  // Waits for the next request to /stream or /whole.
  std::shared_ptr<Feed> nextFeed() {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, kPatience, [&] { return !feeds_.empty(); })) throw std::runtime_error("no request");
    auto feed = feeds_.front();
    feeds_.pop_front();
    return feed;
  }

  static constexpr std::chrono::seconds kPatience{60};

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::shared_ptr<Feed>> feeds_;
};

inline std::string post(const std::string& path, const std::string& body = "") {
  return "POST " + path + " HTTP/1.1\r\nHost: localhost\r\nContent-Length: " + std::to_string(body.size()) +
         "\r\n\r\n" + body;
}

}  // namespace reprise::server
