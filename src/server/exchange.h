#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

// All that the transport and the protocols know of each other.
namespace reprise::server {

struct HttpRequest {
  std::string method;
  std::string path;                            // without the query
  std::map<std::string, std::string> headers;  // by their names in lower case
  std::string body;
  std::string tenant;  // differs between API keys, and is mixed into the cache salt
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string contentType = "application/json";
  std::map<std::string, std::string> headers;
};

inline constexpr std::string_view kEventStream = "text/event-stream; charset=utf-8";
inline constexpr std::string_view kKeepAliveComment = ": keep-alive\n\n";

// `data` is one line.
inline std::string asEvent(std::string_view data, std::string_view name = {}) {
  std::string event;
  if (!name.empty()) event.append("event: ").append(name).append("\n");
  event.append("data: ").append(data).append("\n\n");
  return event;
}

// An answer under way. The transport pulls from it when it is woken and the socket has room, so that a slow reader
// delays nobody. No call blocks, and one thread calls at a time. Destroying it cancels its work.
class Answer {
 public:
  virtual ~Answer() = default;

  // It may turn true in `advance`, for a stream whose status is known only with its first bytes.
  virtual bool streams() const = 0;
  virtual std::string_view streamType() const { return kEventStream; }

  // How many places of the engine's queue it takes.
  virtual size_t places() const { return 1; }

  // Appends the events or bytes that are ready, if it streams. True once the answer is over.
  virtual bool advance(std::string& events) = 0;

  // If it streams: an event that means nothing. Empty where the stream has none.
  virtual std::string_view keepAlive() const = 0;

  // If it does not, once it is over.
  virtual HttpResponse response() = 0;
};

using Outcome = std::variant<HttpResponse, std::unique_ptr<Answer>>;

// Tells the transport that `advance` has something to do. The engine's thread calls it, so it must be quick.
using Wake = std::function<void()>;

}  // namespace reprise::server
