#include "server/server_options.h"

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "formats/json.h"
#include "server/http/guard.h"

namespace reprise::server {
namespace {

constexpr uint64_t kKiB = 1024;
constexpr int kMaxPort = 65535;

// A socket, its session, and the start of a request.
constexpr uint64_t kConnectionBytes = 4 * kKiB;
// A body's byte can be a token, which is kept with its text in several places until the answer ends.
constexpr uint64_t kHeldPerByte = 8;
// While it is parsed, templated and tokenized it takes up to 65, in a list of empty messages. Large bodies take turns,
// and the small ones beside them add a fifth.
constexpr uint64_t kParsedPerByte = 80;

}  // namespace

void checkOptions(const ServerOptions& options) {
  constexpr auto kInvalid = ErrorKind::kInvalidInput;
  if (options.host.empty()) fail(kInvalid, "--host is empty. Give an address, such as 127.0.0.1.");
  if (options.port < 0 || options.port > kMaxPort) {
    fail(kInvalid, "--port is {}, but must be from 0 to {}.", options.port, kMaxPort);
  }
  if (options.maxQueue < 0) fail(kInvalid, "--max-queue is {}, but must be 0 or more.", options.maxQueue);
  if (options.maxJsonDepth > kMaxJsonDepth) {
    fail(kInvalid, "--max-json-depth is {}, but can be {} at most.", options.maxJsonDepth, kMaxJsonDepth);
  }
  if (options.maxBodyBytes > kMaxJsonBytes) fail(kInvalid, "--max-body can be {} at most.", formatBytes(kMaxJsonBytes));
  for (const std::string& key : options.apiKeys) {
    if (key.empty() || !std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; })) {
      fail(kInvalid, "an API key must be one or more printable ASCII characters, with no space.");
    }
  }
  for (const std::string& name : options.allowedHosts) {
    if (hostOf(name).empty()) {
      fail(kInvalid, "--allow-host takes a name such as box.lan or [fd00::1], not \"{}\".", printable(name));
    }
  }
  for (const std::string& origin : options.corsOrigins) {
    if (origin != "*" && hostOfOrigin(origin).empty()) {
      fail(kInvalid, "--cors takes * or an origin such as https://example.com, not \"{}\".", printable(origin));
    }
  }
}

uint64_t defaultBodyBytes(uint64_t memoryBytes) {
  constexpr uint64_t kLargest = 16 * kKiB * kKiB;
  return memoryBytes == 0 ? kLargest : std::clamp(memoryBytes / 1024, 64 * kKiB, kLargest);
}

uint64_t bodyBudget(const ServerOptions& options) { return std::max(4 * options.maxBodyBytes, 512 * kKiB); }

uint64_t reservedBytes(const ServerOptions& options) {
  return options.maxConnections * kConnectionBytes + bodyBudget(options) * kHeldPerByte +
         options.maxBodyBytes * kParsedPerByte;
}

}  // namespace reprise::server
