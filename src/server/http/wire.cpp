#include "server/http/wire.h"

#include <fmt/core.h>

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <limits>
#include <optional>

#include "base/ascii.h"
#include "base/numbers.h"

namespace reprise::server {
namespace {

namespace http = boost::beast::http;
using ErrorCode = boost::beast::error_code;
using BeastView = boost::beast::string_view;

std::string_view viewOf(BeastView text) { return {text.data(), text.size()}; }

std::string pathOf(std::string_view target) {
  target = target.substr(0, target.find('?'));
  // A client that takes us for a proxy sends the whole URL.
  if (const size_t scheme = target.find("://"); !target.starts_with('/') && scheme != std::string_view::npos) {
    const size_t start = target.find('/', scheme + 3);
    target = start == std::string_view::npos ? "/" : target.substr(start);
  }
  return percentDecoded(target);
}

}  // namespace

// It counts the sizes itself: Beast's limits leave out chunk headers, trailers and the fields that it has consumed.
class RequestReader::Parser : public http::basic_parser<true> {
 public:
  explicit Parser(uint64_t maxBodyBytes) : maxBodyBytes_(maxBodyBytes) {
    header_limit(kMaxHeadBytes);
    body_limit(std::numeric_limits<uint64_t>::max());
  }

  Progress read(std::string& input) {
    const bool inHead = !is_header_done();
    size_t taken = 0;
    ErrorCode error;
    while (!error && !refusal && !is_done() && taken < input.size() && inHead != is_header_done()) {
      taken += put(boost::asio::const_buffer(input.data() + taken, input.size() - taken), error);
    }
    input.erase(0, taken);
    if (inHead) headBytes += taken;

    const bool waits = error == http::error::need_more;
    if (error == http::error::header_limit || (inHead ? headBytes : 0) + (waits ? input.size() : 0) > kMaxHeadBytes) {
      refuse(431, fmt::format("the request's headers exceed {}. Send fewer.", formatBytes(kMaxHeadBytes)));
    }
    if (error && !waits) refuse(400, fmt::format("the request is not valid HTTP/1.1: {}.", error.message()));
    if (refusal) return Progress::kRefused;
    if (inHead) return is_header_done() ? Progress::kHeadRead : Progress::kNeedsMore;
    return is_done() ? Progress::kComplete : Progress::kNeedsMore;
  }

  HttpRequest request;
  Framing framing;
  std::optional<Refusal> refusal;
  size_t headBytes = 0;

 private:
  void refuse(int status, std::string message) {
    if (!refusal) refusal = {status, std::move(message)};
  }

  void expectBody(uint64_t bytes) {
    if (bytes <= maxBodyBytes_ - request.body.size()) return;
    refuse(413, fmt::format("the request's body exceeds {}. Shorten it, or raise the server's --max-body.",
                            formatBytes(maxBodyBytes_)));
  }

  void on_request_impl(http::verb, BeastView method, BeastView target, int version, ErrorCode&) override {
    request.method = viewOf(method);
    request.path = pathOf(viewOf(target));
    framing.http11 = version >= 11;
  }

  void on_field_impl(http::field, BeastView name, BeastView value, ErrorCode&) override {
    // A trailer comes after the head has been checked.
    if (is_header_done()) return;
    if (++fields_ > kMaxHeaders) return refuse(431, fmt::format("the request has over {} headers.", kMaxHeaders));
    const auto [entry, added] = request.headers.try_emplace(lowerCase(viewOf(name)));
    entry->second.append(added ? "" : ", ").append(viewOf(value));
  }

  void on_header_impl(ErrorCode&) override {
    framing.keepAlive = keep_alive();
    framing.hasBody = !is_done();
    framing.expectsContinue = framing.http11 && lowerCase(headerOf(request, "expect")) == "100-continue";
    if (framing.http11 && !request.headers.contains("host")) refuse(400, "the request has no Host header.");
    if (request.headers.contains("transfer-encoding") &&
        lowerCase(headerOf(request, "transfer-encoding")) != "chunked") {
      refuse(400, "the only Transfer-Encoding that the server reads is chunked.");
    }
    if (const std::string coding = lowerCase(headerOf(request, "content-encoding"));
        !coding.empty() && coding != "identity") {
      refuse(415, "the server reads no compressed bodies. Send it without a Content-Encoding.");
    }
    expectBody(content_length().value_or(0));
  }

  void on_body_init_impl(const boost::optional<uint64_t>& length, ErrorCode&) override {
    request.body.reserve(length.value_or(0));
  }

  size_t on_body_impl(BeastView bytes, ErrorCode&) override {
    request.body.append(viewOf(bytes));
    return bytes.size();
  }

  void on_chunk_header_impl(uint64_t size, BeastView, ErrorCode&) override { expectBody(size); }
  size_t on_chunk_body_impl(uint64_t, BeastView bytes, ErrorCode& error) override { return on_body_impl(bytes, error); }
  void on_response_impl(int, BeastView, int, ErrorCode&) override {}
  void on_finish_impl(ErrorCode&) override {}

  uint64_t maxBodyBytes_;
  int fields_ = 0;
};

RequestReader::RequestReader(uint64_t maxBodyBytes) : parser_(std::make_unique<Parser>(maxBodyBytes)) {}
RequestReader::~RequestReader() = default;

RequestReader::Progress RequestReader::read(std::string& input) { return parser_->read(input); }
HttpRequest& RequestReader::request() { return parser_->request; }
const Framing& RequestReader::framing() const { return parser_->framing; }
const Refusal& RequestReader::refusal() const { return *parser_->refusal; }

size_t RequestReader::heldBytes() const {
  constexpr size_t kEntryBytes = sizeof(Headers::value_type) + 4 * sizeof(void*);
  return parser_->headBytes + parser_->request.headers.size() * kEntryBytes + parser_->request.body.size();
}

std::string_view headerOf(const HttpRequest& request, const std::string& name) {
  const auto found = request.headers.find(name);
  return found == request.headers.end() ? std::string_view() : found->second;
}

std::string responseHead(int status, const Headers& headers) {
  std::string head =
      fmt::format("HTTP/1.1 {} {}\r\n", status, viewOf(http::obsolete_reason(http::int_to_status(status))));
  for (const auto& [name, value] : headers) {
    // A line break in a value would start a header of its own.
    head += fmt::format("{}: {}\r\n", name, std::string_view(value).substr(0, value.find_first_of("\r\n")));
  }
  return head + "\r\n";
}

std::string asChunk(std::string_view bytes) { return fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes); }

}  // namespace reprise::server
