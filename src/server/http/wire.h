#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "server/exchange.h"

// HTTP/1.1 as bytes: Beast's parser, and the few lines that a response needs.
namespace reprise::server {

using Headers = std::map<std::string, std::string>;

inline constexpr size_t kMaxHeadBytes = 32 << 10;
inline constexpr int kMaxHeaders = 100;

// Why a request is not served.
struct Refusal {
  int status = 400;
  std::string message;
};

// What a request's head says of the connection.
struct Framing {
  bool http11 = true;
  bool keepAlive = false;
  bool hasBody = false;
  bool expectsContinue = false;
};

// Reads one request, in pieces of any size. Its path comes decoded, and repeated headers come joined by commas.
class RequestReader {
 public:
  enum class Progress { kNeedsMore, kHeadRead, kComplete, kRefused };

  explicit RequestReader(uint64_t maxBodyBytes);
  ~RequestReader();

  // Takes what it can from the front of `input`. It stops once after the head, also where no body follows.
  Progress read(std::string& input);

  HttpRequest& request();
  const Framing& framing() const;  // from kHeadRead on
  const Refusal& refusal() const;  // with kRefused
  size_t heldBytes() const;

 private:
  class Parser;
  std::unique_ptr<Parser> parser_;
};

// Empty where the request has none. `name` is in lower case.
std::string_view headerOf(const HttpRequest& request, const std::string& name);

// The status line and the headers, with the empty line that ends them.
std::string responseHead(int status, const Headers& headers);

// An empty chunk ends the body.
std::string asChunk(std::string_view bytes);

}  // namespace reprise::server
