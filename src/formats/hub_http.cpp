#include "formats/hub_http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <thread>

#include "base/ascii.h"
#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "base/system.h"
#include "formats/hub_names.h"

namespace reprise {
namespace {

constexpr int kMaxRedirects = 10;
constexpr int kMaxTries = 5;  // in a row, without getting any further
constexpr double kMaxWaitSeconds = 60;
constexpr double kTickSeconds = 0.05;
constexpr long kTransferBytes = 256L << 10;

CURL* openCurl() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) fail(ErrorKind::kInternal, "libcurl cannot start. Check its installation.");
  return curl;
}

// "https://host:443", as libcurl itself reads the address. Empty for anything but HTTP and HTTPS.
std::string originOf(const std::string& address) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, address.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(url.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return lowerCase(text != nullptr ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

// libcurl reads the proxy variables by itself, but leaves these to its callers.
void trustConfiguredAuthorities(CURL* curl) {
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    const std::string file = environment(variable);
    if (!file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, file.c_str());
  }
  const std::string folder = environment("SSL_CERT_DIR");
  if (!folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, folder.c_str());
}

bool isUnreachable(CURLcode code) {
  return code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_COULDNT_CONNECT;
}

bool isCertificateFault(CURLcode code) {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
}

bool isBusy(long status) { return status == 408 || status == 429 || status >= 500; }

}  // namespace

// One exchange with one server.
struct HubHttp::Transfer {
  const HttpRequest* request = nullptr;
  const HubHttp* http = nullptr;
  std::string url;
  uint64_t offset = 0;
  uint64_t received = 0;
  HttpReply reply;
  std::string redirect;
  CURLcode code = CURLE_OK;
  std::exception_ptr thrown;
  Stopwatch silence;

  uint64_t position() const { return (reply.status == 206 ? offset : 0) + received; }

  void onHeader(std::string_view line) {
    if (line.starts_with("HTTP/")) reply.headers.clear();
    const size_t colon = line.find(':');
    const size_t start = line.find_first_not_of(": \t", colon);
    if (start == std::string_view::npos) return;
    reply.headers[lowerCase(line.substr(0, colon))] = line.substr(start, line.find_first_of("\r\n", start) - start);
  }

  void onBody(std::string_view bytes) {
    curl_easy_getinfo(http->curl_.get(), CURLINFO_RESPONSE_CODE, &reply.status);
    // An error page is no progress, so an endless one ends as a stall.
    if (!reply.ok()) return;
    request->receive(position(), bytes);
    received += bytes.size();
    silence = {};
  }

  // Exceptions must not cross libcurl's frames.
  bool guarded(const std::function<void()>& action) noexcept {
    try {
      action();
    } catch (...) {
      thrown = std::current_exception();
    }
    return !thrown;
  }

  template <void (Transfer::*kHandler)(std::string_view)>
  static size_t onData(char* data, size_t /*size*/, size_t count, void* self) {
    auto* transfer = static_cast<Transfer*>(self);
    return transfer->guarded([&] { (transfer->*kHandler)({data, count}); }) ? count : 0;
  }

  static int onTick(void* self, curl_off_t /*toGet*/, curl_off_t /*got*/, curl_off_t /*toSend*/, curl_off_t /*sent*/) {
    auto* transfer = static_cast<Transfer*>(self);
    const bool stalled = transfer->silence.seconds() > transfer->http->settings_.stallSeconds;
    return stalled || !transfer->guarded(transfer->http->tick_) ? 1 : 0;
  }

  // Names only the origin, since a CDN's addresses carry signatures.
  [[noreturn]] void giveUp() const {
    const std::string cause = code == CURLE_ABORTED_BY_CALLBACK
                                  ? fmt::format("no data for {:g} seconds", http->settings_.stallSeconds)
                                  : curl_easy_strerror(code);
    fail(ErrorKind::kIo, "cannot download from {}: {}. {}", originOf(url), cause,
         isCertificateFault(code) ? "Check the clock, or set SSL_CERT_FILE to your network's CA bundle."
                                  : "Check the network and proxy settings, and run this again to resume.");
  }
};

std::string HttpReply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HubHttp::HubHttp(HubSettings settings, std::function<void()> tick)
    : settings_(std::move(settings)), tick_(std::move(tick)), curl_(openCurl(), curl_easy_cleanup) {
  if (originOf(settings_.endpoint).empty()) {
    fail(ErrorKind::kInvalidInput, "the hub's address is not an http:// or https:// URL. Correct HF_ENDPOINT.");
  }
  if (!std::ranges::all_of(settings_.token, [](unsigned char c) { return std::isgraph(c) != 0; })) {
    fail(ErrorKind::kInvalidInput,
         "the hub token holds spaces or control characters. Correct HF_TOKEN or the token file.");
  }
}

HttpReply HubHttp::send(const HttpRequest& request) {
  uint64_t furthest = 0;
  for (int tries = 1;; ++tries) {
    const Transfer transfer = follow(request);
    const bool broken = transfer.code != CURLE_OK;
    if (!broken && !isBusy(transfer.reply.status)) return transfer.reply;
    if (transfer.position() > furthest) {
      furthest = transfer.position();
      tries = 1;
    }
    // A machine with no network should hear so at once.
    const bool hopeless = isCertificateFault(transfer.code) || (isUnreachable(transfer.code) && !answered_);
    if (hopeless || tries == kMaxTries) {
      if (broken) transfer.giveUp();
      return transfer.reply;
    }
    logDebug("retrying {} after status {}: {}", originOf(transfer.url), transfer.reply.status,
             curl_easy_strerror(transfer.code));
    const double asked = std::strtod(transfer.reply.header("retry-after").c_str(), nullptr);
    wait(std::min(kMaxWaitSeconds, std::max(settings_.firstRetrySeconds * (1 << (tries - 1)), asked)));
  }
}

void HubHttp::wait(double seconds) const {
  for (const Stopwatch waited; waited.seconds() < seconds;) {
    tick_();
    std::this_thread::sleep_for(std::chrono::duration<double>(std::min(seconds, kTickSeconds)));
  }
}

// Redirects are followed here, since older libcurls pass a header on to another port or scheme of the same host.
HubHttp::Transfer HubHttp::follow(const HttpRequest& request) {
  const std::string hub = originOf(settings_.endpoint);
  std::string url = request.url;
  for (int hops = 0; hops <= kMaxRedirects; ++hops) {
    const std::string origin = originOf(url);
    if (origin.empty() || (hub.starts_with("https:") && !origin.starts_with("https:"))) {
      fail(ErrorKind::kIo, "{} redirects to an insecure address. Check HF_ENDPOINT and the proxy settings.", hub);
    }
    Transfer transfer{.request = &request, .http = this, .url = url, .offset = request.offset ? request.offset() : 0};
    perform(transfer);
    url = transfer.redirect;
    if (url.empty() || (!request.receive && originOf(url) != hub)) return transfer;
  }
  fail(ErrorKind::kIo, "{} redirects more than {} times. Check HF_ENDPOINT and the proxy settings.", hub,
       kMaxRedirects);
}

void HubHttp::perform(Transfer& transfer) {
  CURL* curl = curl_.get();
  configure(transfer);
  const bool authorise = !settings_.token.empty() && originOf(transfer.url) == originOf(settings_.endpoint);
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      authorise ? curl_slist_append(nullptr, ("Authorization: Bearer " + settings_.token).c_str()) : nullptr,
      curl_slist_free_all);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());

  transfer.code = curl_easy_perform(curl);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.reply.status);
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr && transfer.code == CURLE_OK) transfer.redirect = redirect;
  // The handle outlives this transfer, and must keep no pointer into it.
  curl_easy_reset(curl);
  answered_ = answered_ || transfer.reply.status != 0;
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
}

void HubHttp::configure(Transfer& transfer) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, transfer.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "reprise");
  curl_easy_setopt(curl, CURLOPT_NOBODY, transfer.request->receive ? 0L : 1L);
  if (transfer.offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", transfer.offset).c_str());
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kTransferBytes);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &Transfer::onData<&Transfer::onHeader>);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::onData<&Transfer::onBody>);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &Transfer::onTick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  trustConfiguredAuthorities(curl);
}

std::string urlEncode(std::string_view text, std::string_view keep) {
  std::string encoded;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (byte < 128 && std::isalnum(byte) != 0) || c == '-' || c == '.' || c == '_' || c == '~';
    encoded += plain || keep.find(c) != std::string_view::npos ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

}  // namespace reprise
