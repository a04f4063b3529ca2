#include "server/http/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "base/log.h"

namespace reprise::server {
namespace {

using std::chrono::seconds;

constexpr seconds kKeepAliveInterval(2);
// A body gets this much more time for each byte, so that a slow line passes and a trickle does not.
constexpr std::chrono::microseconds kTimePerByte(250);
// Reading takes this much outside the budget, so that a health check passes while large bodies fill it.
constexpr uint64_t kFreeBytes = 2 << 10;
// What an answer holds whatever its prompt, as bytes of body.
constexpr uint64_t kAnswerBytes = 2 << 10;

Refusal overBudget() {
  return {429, "the server holds as many request bytes as it may. Try again, or raise its --max-body."};
}

HttpResponse internalError(Dialect dialect, const std::exception& error) {
  return errorResponse(dialect, 500, error.what());
}

// `clear` would keep the memory.
void release(std::string& bytes) { std::string().swap(bytes); }

}  // namespace

Session::Session(Commons& commons, bool admitted)
    : commons_(commons),
      admitted_(admitted),
      entered_(commons.now),
      bytes_(commons.heldBytes),
      place_(commons.generating) {}

void Session::receive(std::string_view bytes) {
  if (state_ == State::kLingering) return;
  input_ += bytes;
  if (state_ != State::kReading || !exchange_.inBody) return;
  readDeadline_ = std::min<Time>(readDeadline_ + kTimePerByte * static_cast<int64_t>(bytes.size()),
                                 commons_.now + seconds(commons_.options.slowSeconds));
}

void Session::receiveEnd() { inputEnded_ = true; }

void Session::sent(size_t bytes) {
  lastWrite_ = commons_.now;
  sent_ += bytes;
  if (sent_ < output_.size()) return;
  release(output_);
  sent_ = 0;
}

void Session::close() {
  // A call keeps its request, and so its shares, until it ends.
  flags_->gone = true;
  answer_.reset();
  enter(State::kClosed);
}

// It reads on while it answers, since that is how a closed connection shows.
bool Session::wantsInput() const {
  const bool consumes = state_ == State::kReading || state_ == State::kLingering;
  return !inputEnded_ && (consumes || input_.size() < kFreeBytes);
}

std::optional<Session::Time> Session::idleSince() const {
  return state_ == State::kIdle ? std::optional(entered_) : std::nullopt;
}

void Session::enter(State state) {
  state_ = state;
  entered_ = commons_.now;
}

void Session::proceed() {
  if (state_ == State::kAnswering && output_.empty() && flags_->woken.exchange(false)) pull();
  if (state_ == State::kSending && output_.empty()) endExchange();
  // Empty lines may stand between requests.
  if (state_ == State::kIdle) input_.erase(0, input_.find_first_not_of("\r\n"));
  if ((state_ == State::kIdle || state_ == State::kReading) && !input_.empty()) readRequest();
  checkTime();

  // A client that has only closed its sending half looks like one that has gone, and gets no tokens either.
  const bool owesLittle = state_ == State::kSending ||
                          (state_ == State::kCalling && exchange_.routing.endpoint->work == Endpoint::Work::kSlow);
  if (inputEnded_ && !owesLittle) close();
  if (commons_.draining && state_ == State::kIdle) close();
}

void Session::checkTime() {
  const Time now = commons_.now;
  const seconds slow(commons_.options.slowSeconds);
  if (!output_.empty() && now - lastWrite_ > slow) return close();
  if (state_ == State::kIdle && now - entered_ > (admitted_ ? seconds(commons_.options.idleSeconds) : slow)) close();
  if (state_ == State::kLingering && now - entered_ > (commons_.draining ? seconds(1) : slow)) close();
  if (state_ == State::kReading && now > readDeadline_) {
    refuse({408, "the request arrived too slowly. Send it at once, or raise the server's --slow-timeout."});
  }
  if (state_ == State::kAnswering && answer_->streams() && output_.empty() && now - lastWrite_ >= kKeepAliveInterval) {
    const std::string_view event = answer_->keepAlive();
    if (!event.empty()) write(exchange_.framing.http11 ? asChunk(event) : std::string(event));
  }
}

bool Session::holds(uint64_t bytes) {
  bytes_.set(bytes);
  return bytes == 0 || commons_.heldBytes <= bodyBudget(commons_.options);
}

void Session::readRequest() {
  using Progress = RequestReader::Progress;
  if (state_ == State::kIdle) {
    enter(State::kReading);
    reader_.emplace(commons_.options.maxBodyBytes);
    readDeadline_ = commons_.now + seconds(commons_.options.slowSeconds);
  }
  Progress progress = reader_->read(input_);
  if (progress == Progress::kHeadRead) {
    routeRequest();
    if (state_ != State::kReading) return;
    progress = reader_->read(input_);
  }
  input_.shrink_to_fit();
  if (progress == Progress::kRefused) return refuse(reader_->refusal());
  exchange_.unread = progress != Progress::kComplete;
  if (!holds(std::max<uint64_t>(reader_->heldBytes() + input_.size(), kFreeBytes) - kFreeBytes)) {
    return refuse(overBudget());
  }
  if (progress == Progress::kComplete) startCall();
}

void Session::routeRequest() {
  HttpRequest& request = reader_->request();
  const Framing& framing = reader_->framing();
  exchange_ = {.routing = route(commons_.site, commons_.guard, request),
               .framing = framing,
               .cors = commons_.guard.corsHeaders(request),
               .headOnly = request.method == "HEAD",
               .inBody = true,
               .unread = framing.hasBody};
  if (!admitted_) return refuse({503, "the server has too many connections. Try again, or raise --max-connections."});
  if (exchange_.routing.response) return respond(std::move(*exchange_.routing.response));
  request.tenant = exchange_.routing.tenant;
  if (framing.expectsContinue && framing.hasBody) write(responseHead(100, {}));
}

void Session::startCall() {
  const Endpoint& endpoint = *exchange_.routing.endpoint;
  const size_t bodyBytes = reader_->request().body.size();
  if (endpoint.work == Endpoint::Work::kGenerating) {
    if (std::cmp_greater_equal(commons_.generating, int64_t{commons_.site.maxRunning} + commons_.options.maxQueue)) {
      return refuse({429, "the server's queue is full. Try again, or raise its --max-queue."});
    }
    if (!holds(bodyBytes + input_.size() + kAnswerBytes)) return refuse(overBudget());
    place_.set(1);
  }
  const Wake wake = [flags = flags_, &commons = commons_] {
    if (!flags->woken.exchange(true)) commons.ring();
  };
  const auto request = std::make_shared<const HttpRequest>(std::move(reader_->request()));
  reader_.reset();
  const auto run = [&endpoint, request, wake, flags = flags_]() -> Outcome {
    try {
      return flags->gone ? Outcome() : endpoint.handle(*request, wake);
    } catch (const std::exception& error) {
      return internalError(endpoint.dialect, error);
    }
  };
  enter(State::kCalling);
  if (endpoint.work == Endpoint::Work::kInstant) return conclude(run());
  call_ = {run, bodyBytes};
}

void Session::conclude(Outcome outcome) {
  if (closed()) return;
  if (auto* response = std::get_if<HttpResponse>(&outcome)) return respond(std::move(*response));
  answer_ = std::move(std::get<std::unique_ptr<Answer>>(outcome));
  place_.set(answer_->places());
  enter(State::kAnswering);
  flags_->woken = true;
  if (answer_->streams()) beginStream();
}

void Session::beginStream() {
  // The last header keeps nginx from holding events back.
  Headers headers = {
      {"Content-Type", std::string(answer_->streamType())}, {"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}};
  if (exchange_.framing.http11) headers["Transfer-Encoding"] = "chunked";
  exchange_.framing.keepAlive &= exchange_.framing.http11;
  writeHead(200, std::move(headers));
}

void Session::pull() {
  try {
    std::string events;
    const bool streamed = answer_->streams();
    const bool over = answer_->advance(events);
    place_.set(answer_->places());
    if (!streamed && answer_->streams()) beginStream();
    if (over && !answer_->streams()) return respond(answer_->response());
    const bool chunked = exchange_.framing.http11;
    if (!events.empty()) write(chunked ? asChunk(events) : std::move(events));
    if (!over) return;
    if (chunked) write(asChunk(""));
    answer_.reset();
    place_.set(0);
    enter(State::kSending);
  } catch (const std::exception& error) {
    if (!answer_->streams()) return respond(internalError(exchange_.routing.endpoint->dialect, error));
    // A stream that lacks its last chunk tells the client that it broke.
    logWarning("a stream was cut off: {}", error.what());
    close();
  }
}

void Session::endExchange() {
  bytes_.set(0);
  if (exchange_.framing.keepAlive) {
    exchange_ = {};
    return enter(State::kIdle);
  }
  if (!exchange_.unread && input_.empty()) return close();
  release(input_);
  enter(State::kLingering);
}

void Session::refuse(const Refusal& refusal) {
  exchange_.cors = commons_.guard.corsHeaders(reader_->request());
  respond(refusalResponse(commons_.site, reader_->request(), refusal));
}

void Session::respond(HttpResponse response) {
  if (response.status != 204) {
    response.headers["Content-Type"] = response.contentType;
    response.headers["Content-Length"] = std::to_string(response.body.size());
  }
  writeHead(response.status, std::move(response.headers));
  if (!exchange_.headOnly) write(std::move(response.body));
  // A request that was handled keeps its share until its response, which may be as large, has gone.
  if (reader_) bytes_.set(0);
  reader_.reset();
  answer_.reset();
  place_.set(0);
  enter(State::kSending);
}

void Session::writeHead(int status, Headers headers) {
  exchange_.framing.keepAlive &= admitted_ && !exchange_.unread && !commons_.draining;
  headers["Connection"] = exchange_.framing.keepAlive ? "keep-alive" : "close";
  headers["X-Content-Type-Options"] = "nosniff";
  headers.merge(exchange_.cors);
  write(responseHead(status, headers));
  const Endpoint* endpoint = exchange_.routing.endpoint;
  commons_.site.onResponse(endpoint == nullptr ? "" : endpoint->path, status);
}

void Session::write(std::string bytes) {
  if (!output_.empty()) {
    output_ += bytes;
    return;
  }
  lastWrite_ = commons_.now;
  output_ = std::move(bytes);
}

}  // namespace reprise::server
