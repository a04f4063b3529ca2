#include "mock_hub.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <sstream>
#include <stdexcept>
#include <utility>

#include "base/hash.h"

namespace reprise::testing {
namespace {

constexpr size_t kFilesPerPage = 3;

std::string percentDecoded(const std::string& text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); i += text[i] == '%' ? 3 : 1) {
    decoded += text[i] == '%' ? static_cast<char>(std::stoi(text.substr(i + 1, 2), nullptr, 16)) : text[i];
  }
  return decoded;
}

MockRequest readRequest(int connection) {
  std::string head;
  for (char c = 0; !head.ends_with("\r\n\r\n") && recv(connection, &c, 1, 0) == 1;) head += c;
  const auto header = [&](const std::string& name) {
    const size_t at = head.find("\r\n" + name + ": ");
    const size_t start = at + name.size() + 4;
    return at == std::string::npos ? "" : head.substr(start, head.find('\r', start) - start);
  };
  MockRequest request{.authorization = header("Authorization"), .range = header("Range")};
  std::istringstream(head) >> request.method >> request.target;
  return request;
}

MockReply content(const MockRequest& request, const std::string& bytes) {
  if (request.range.empty()) return {.body = bytes};
  const size_t from = std::stoul(request.range.substr(std::string_view("bytes=").size()));
  return from < bytes.size() ? MockReply{.status = 206, .body = bytes.substr(from)} : MockReply{.status = 416};
}

MockReply refusal(int status, const char* code) { return {.status = status, .headers = {{"X-Error-Code", code}}}; }

bool isLarge(const std::string& path) { return path.ends_with(".safetensors") || path.ends_with(".gguf"); }

}  // namespace

MockServer::MockServer(std::function<MockReply(const MockRequest&)> handler)
    : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(listener_, generic, length) != 0 || listen(listener_, 16) != 0 ||
      getsockname(listener_, generic, &length) != 0) {
    throw std::runtime_error("cannot listen on loopback");
  }
  url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  acceptor_ = std::thread([this] {
    std::vector<std::jthread> connections;
    for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0;) {
      connections.emplace_back([this, connection] { serve(connection); });
    }
  });
}

MockServer::~MockServer() {
  shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  close(listener_);
}

std::vector<MockRequest> MockServer::takeRequests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

void MockServer::tamper(std::function<void(const MockRequest&, MockReply&)> change) {
  const std::scoped_lock lock(mutex_);
  tamper_ = std::move(change);
}

void MockServer::serve(int connection) {
  const MockRequest request = readRequest(connection);
  std::unique_lock lock(mutex_);
  requests_.push_back(request);
  MockReply reply = handler_(request);
  if (tamper_) tamper_(request, reply);
  lock.unlock();

  std::string text =
      fmt::format("HTTP/1.1 {} Mock\r\nConnection: close\r\nContent-Length: {}\r\n", reply.status, reply.body.size());
  for (const auto& [name, value] : reply.headers) text += fmt::format("{}: {}\r\n", name, value);
  text += "\r\n" + reply.body.substr(0, request.method == "HEAD" ? 0 : reply.cutAt);
  send(connection, text.data(), text.size(), MSG_NOSIGNAL);
  if (char c = 0; reply.hang) recv(connection, &c, 1, 0);
  close(connection);
}

std::string MockHub::hashOf(const std::string& path) const {
  const std::string& bytes = files.at(path);
  if (isLarge(path)) return Hasher().add(bytes).finishHex();
  return Hasher(Hasher::Algorithm::kSha1).add(fmt::format("blob {}", bytes.size()) + '\0' + bytes).finishHex();
}

MockReply MockHub::answerCdn(const MockRequest& request) const {
  for (const auto& [path, bytes] : files) {
    if (request.target == "/" + hashOf(path) + "?signature=secret") return content(request, bytes);
  }
  return {.status = 404};
}

MockReply MockHub::answerSite(const MockRequest& request) const {
  const std::string api = "/api/models/owner/model/";
  const std::string& target = request.target;
  for (const std::string& revision : {std::string("main"), std::string("refs%2Fpr%2F1"), commit}) {
    if (target == fmt::format("{}revision/{}", api, revision))
      return {.body = fmt::format(R"({{"sha": "{}"}})", commit)};
  }
  if (target.starts_with(api + "revision/")) return refusal(404, "RevisionNotFound");
  if (target == api + "tree/" + commit + "?recursive=true&expand=false") return listPage(0);
  if (target.starts_with("/page/")) return listPage(std::stoul(target.substr(6)));
  if (const std::string prefix = "/owner/model/resolve/" + commit + "/"; target.starts_with(prefix)) {
    return resolve(request, target.substr(prefix.size()));
  }
  if (target.starts_with("/small/")) return content(request, files.at(percentDecoded(target.substr(7))));
  return refusal(401, "RepoNotFound");
}

MockReply MockHub::listPage(size_t first) const {
  MockReply reply{.body = R"([{"type": "directory", "oid": "", "size": 0, "path": "onnx"})"};
  size_t index = 0;
  for (const auto& [path, bytes] : files) {
    if (index++ - first >= kFilesPerPage) continue;
    const std::string hash = hidesHashes && isLarge(path) ? std::string(64, '*') : hashOf(path);
    const std::string ids = isLarge(path) ? fmt::format(R"("{}", "lfs": {{"oid": "{}"}})", std::string(40, '0'), hash)
                                          : fmt::format(R"("{}")", hash);
    reply.body += fmt::format(R"(, {{"type": "file", "path": "{}", "size": {}, "oid": {}}})", path, bytes.size(), ids);
  }
  reply.body += "]";
  if (first + kFilesPerPage < files.size()) {
    reply.headers["Link"] = fmt::format(R"(<{}/page/{}>; rel="next")", site.url(), first + kFilesPerPage);
  }
  return reply;
}

// As on the real hub, a small file is a relative redirect away, and a large one a signed address on the CDN.
MockReply MockHub::resolve(const MockRequest& request, const std::string& path) const {
  if (!gateToken.empty() && request.authorization != "Bearer " + gateToken) return refusal(401, "GatedRepo");
  if (!isLarge(path)) return {.status = 307, .body = "Redirecting", .headers = {{"Location", "/small/" + path}}};
  const std::string hash = hashOf(percentDecoded(path));
  return {.status = 302,
          .body = "Found",
          .headers = {{"Location", fmt::format("{}/{}?signature=secret", cdn.url(), hash)},
                      {"X-Linked-Etag", '"' + hash + '"'},
                      {"ETag", "\"of the redirect\""}}};
}

}  // namespace reprise::testing
