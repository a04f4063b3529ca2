#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "server/http/site.h"

namespace reprise::server {

// What the sessions of one server share.
struct Commons {
  ServerOptions options;
  Guard guard;
  Site site;
  std::function<void()> ring;  // any thread may call it, to have `proceed` called on the sessions that were woken

  std::chrono::steady_clock::time_point now;
  bool draining = false;
  uint64_t heldBytes = 0;
  uint64_t generating = 0;
};

// A part of a total, given back at the end.
class Share {
 public:
  explicit Share(uint64_t& total) : total_(total) {}
  ~Share() { set(0); }
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;

  void set(uint64_t amount) { total_ += amount - std::exchange(amount_, amount); }

 private:
  uint64_t& total_;
  uint64_t amount_ = 0;
};

// One connection's requests and responses, with its limits. It knows no socket, thread or clock: the transport hands it
// bytes, calls `proceed`, and does what it then asks for.
class Session {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // A request to handle on another thread. It never throws.
  struct Call {
    std::function<Outcome()> run;
    size_t bodyBytes = 0;
  };

  // One that is not `admitted` only says that the server has too many connections.
  Session(Commons& commons, bool admitted);

  void receive(std::string_view bytes);
  void receiveEnd();
  void sent(size_t bytes);
  void conclude(Outcome outcome);  // of the call
  void close();                    // cancels what is under way

  // Goes as far as the input, the answer and the time allow.
  void proceed();

  std::optional<Call> takeCall() { return std::exchange(call_, {}); }
  std::string_view output() const { return std::string_view(output_).substr(sent_); }
  bool wantsInput() const;
  bool woken() const { return flags_->woken; }
  bool hasSaidAll() const { return state_ == State::kLingering; }
  bool closed() const { return state_ == State::kClosed; }
  std::optional<Time> idleSince() const;

 private:
  enum class State {
    kIdle,
    kReading,
    kCalling,
    kAnswering,
    kSending,    // the last bytes of a response
    kLingering,  // closing on unread input would reset the connection, and the client could lose the response
    kClosed,
  };
  struct Flags {
    std::atomic<bool> woken = false;
    std::atomic<bool> gone = false;
  };

  void enter(State state);
  void checkTime();
  void readRequest();
  void routeRequest();
  void startCall();
  void beginStream();
  void pull();
  void endExchange();
  void refuse(const Refusal& refusal);
  void respond(HttpResponse response);
  void writeHead(int status, Headers headers);
  void write(std::string bytes);
  bool holds(uint64_t bytes);

  Commons& commons_;
  const bool admitted_;
  const std::shared_ptr<Flags> flags_ = std::make_shared<Flags>();
  State state_ = State::kIdle;
  Time entered_;
  Time readDeadline_;
  Time lastWrite_;  // when the output last began or moved
  std::string input_;
  bool inputEnded_ = false;
  std::string output_;
  size_t sent_ = 0;

  // Of the request under way.
  std::optional<RequestReader> reader_;
  struct Exchange {
    Routing routing;
    Framing framing;
    Headers cors;
    bool headOnly = false;
    bool inBody = false;
    bool unread = true;  // more of it may be on its way
  } exchange_;
  std::optional<Call> call_;
  std::unique_ptr<Answer> answer_;
  Share bytes_;
  Share place_;
};

}  // namespace reprise::server
