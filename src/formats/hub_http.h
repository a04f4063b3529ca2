#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "formats/hub.h"

namespace reprise {

struct HttpReply {
  long status = 0;
  std::map<std::string, std::string> headers;  // names in lower case

  bool ok() const { return status / 100 == 2; }
  std::string header(const std::string& name) const;
};

struct HttpRequest {
  std::string url;

  // Where to start. Asked before each try, so that a retry resumes.
  std::function<uint64_t()> offset;

  // Takes the pieces of a successful body, each with its place in the file: a server may ignore `offset` and start
  // over. Without it the request is a HEAD, which follows no redirect away from the hub.
  std::function<void(uint64_t position, std::string_view bytes)> receive;
};

// Requests to the hub over one connection, with redirects, retries and a stall limit.
class HubHttp {
 public:
  // `tick` runs at least once a second while anything is awaited, and may throw to stop that.
  HubHttp(HubSettings settings, std::function<void()> tick);

  // Gives the final reply, whatever its status. Throws where there is none.
  HttpReply send(const HttpRequest& request);

  void wait(double seconds) const;

 private:
  struct Transfer;
  Transfer follow(const HttpRequest& request);
  void perform(Transfer& transfer);
  void configure(Transfer& transfer);

  HubSettings settings_;
  std::function<void()> tick_;
  std::unique_ptr<void, void (*)(void*)> curl_;
  bool answered_ = false;
};

// Percent-encodes all but unreserved characters and those in `keep`.
std::string urlEncode(std::string_view text, std::string_view keep = "");

}  // namespace reprise
