#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/wire.h"
#include "server/server_options.h"

namespace reprise::server {

// "name" in "Name:8000", and "[::1]" in "[::1]:8000". Empty where it is malformed.
std::string hostOf(std::string_view authority);
// The same for "https://Name:8000".
std::string hostOfOrigin(std::string_view origin);

// Decides from a request's head who may be served.
class Guard {
 public:
  // `loopback`: only this machine can connect.
  Guard(const ServerOptions& options, bool loopback);

  // Refuses what a web page could have sent: from its own origin, or under a name that it has pointed at this machine.
  std::optional<Refusal> checkSource(const HttpRequest& request) const;

  // A name for the holder of the request's key, the same in every run; "" where no key is needed. None for a wrong key.
  std::optional<std::string> tenantOf(const HttpRequest& request) const;

  // Lets the request's origin read the response, if --cors names it.
  Headers corsHeaders(const HttpRequest& request) const;

 private:
  bool knows(const std::string& host) const;
  bool sharesWith(std::string_view origin) const;

  bool checksNames_;
  std::set<std::string> hosts_;
  std::set<std::string> origins_;
  std::vector<std::string> keyDigests_;
};

}  // namespace reprise::server
