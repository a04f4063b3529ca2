#pragma once

#include <memory>
#include <string>

#include "server/http/site.h"
#include "server/server_options.h"

namespace reprise::server {

// The sockets. One thread serves them all and never waits for a client; a few others run the slow handlers.
class Transport {
 public:
  // Takes the port, or throws. Clients can connect from here on, and wait for `start`.
  explicit Transport(const ServerOptions& options);
  // Drains.
  ~Transport();

  // "http://127.0.0.1:8000", with the port that it got.
  std::string url() const;
  bool isLoopback() const;

  void start(Site site);

  // Takes no more connections, and returns once the requests under way are answered or `drainSeconds` are over. Nothing
  // of the site is used after that.
  void drain();

  // For handlers of Endpoint::Work::kInstant.
  size_t connections() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace reprise::server
