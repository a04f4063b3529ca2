#pragma once

#include <memory>

#include "server/http/transport.h"
#include "server/service.h"

namespace reprise::server {

class Metrics;

// Serves the models for as long as it lives: the APIs, the page, health and metrics.
class Server {
 public:
  Server(Transport& transport, Service service);
  // Drains the transport.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

 private:
  Transport& transport_;
  Service service_;
  std::unique_ptr<Metrics> metrics_;
};

}  // namespace reprise::server
