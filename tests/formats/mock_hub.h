#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace reprise::testing {

struct MockRequest {
  std::string method;
  std::string target;
  std::string authorization;
  std::string range;
};

struct MockReply {
  int status = 200;
  std::string body;
  std::map<std::string, std::string> headers;
  size_t cutAt = std::string::npos;  // the bytes of the body after which nothing more is sent
  bool hang = false;                 // keeps the connection open until the client closes it
};

// An HTTP server on a free loopback port.
class MockServer {
 public:
  explicit MockServer(std::function<MockReply(const MockRequest&)> handler);
  ~MockServer();
  MockServer(const MockServer&) = delete;
  MockServer& operator=(const MockServer&) = delete;

  const std::string& url() const { return url_; }

  // The requests since the last call.
  std::vector<MockRequest> takeRequests();

  // Lets a test spoil each reply before it is sent.
  void tamper(std::function<void(const MockRequest&, MockReply&)> change);

 private:
  void serve(int connection);

  std::function<MockReply(const MockRequest&)> handler_;
  std::function<void(const MockRequest&, MockReply&)> tamper_;
  std::vector<MockRequest> requests_;
  std::mutex mutex_;
  std::string url_;
  int listener_ = -1;
  std::thread acceptor_;
};

// Speaks the hub's protocol for the repository "owner/model". Weights are large files, which a second origin serves.
// Set the fields only while no client runs.
struct MockHub {
  std::map<std::string, std::string> files;
  std::string commit = std::string(40, 'a');
  std::string gateToken;  // where set, only this token reads files
  bool hidesHashes = false;

  MockServer cdn{[this](const MockRequest& request) { return answerCdn(request); }};
  MockServer site{[this](const MockRequest& request) { return answerSite(request); }};

  // The name of a file's blob.
  std::string hashOf(const std::string& path) const;

 private:
  MockReply answerCdn(const MockRequest& request) const;
  MockReply answerSite(const MockRequest& request) const;
  MockReply listPage(size_t first) const;
  MockReply resolve(const MockRequest& request, const std::string& path) const;
};

}  // namespace reprise::testing
