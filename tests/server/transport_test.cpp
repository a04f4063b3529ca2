#include "server/http/transport.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <optional>
#include <thread>
#include <vector>

#include "fake_site.h"

namespace reprise::server {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;

constexpr std::string_view kLastChunk = "\r\n0\r\n\r\n";

class Client {
 public:
  Client(const Transport& transport, const std::string& request) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval patience = {.tv_sec = FakeSite::kPatience.count()};
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const std::string url = transport.url();
    const int port = std::stoi(url.substr(url.rfind(':') + 1));
    const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(send(socket_, request.data(), request.size(), MSG_NOSIGNAL), std::ssize(request));
  }
  ~Client() { close(socket_); }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // Without an `ending`, until the server closes the connection.
  std::string read(std::string_view ending = "") const {
    std::string text;
    std::array<char, 4096> piece;
    while (ending.empty() || !text.ends_with(ending)) {
      const ssize_t count = recv(socket_, piece.data(), piece.size(), 0);
      EXPECT_GE(count, 0);
      if (count <= 0) break;
      text.append(piece.data(), count);
    }
    return text;
  }

 private:
  int socket_;
};

class Sockets : public ::testing::Test {
 protected:
  explicit Sockets(int drainSeconds = 600)
      : transport({.port = 0, .maxBodyBytes = 1 << 20, .slowSeconds = 600, .drainSeconds = drainSeconds}) {
    transport.start(fake.site());
  }

  FakeSite fake;
  Transport transport;
};

TEST_F(Sockets, AnswersRequestsThatComeTogetherInOrder) {
  const std::string large(100'000, 'a');
  EXPECT_THAT(Client(transport, post("/echo", large) + post("/echo", "second")).read("second"),
              HasSubstr(large + "HTTP/1.1 200"));
}

TEST_F(Sockets, LosesNoWakeFromOtherThreads) {
  constexpr int kClients = 16;
  constexpr int kPieces = 200;
  std::deque<Client> clients;
  std::vector<std::jthread> engines;
  for (int i = 0; i < kClients; ++i) {
    clients.emplace_back(transport, post("/stream"));
    engines.emplace_back([feed = fake.nextFeed()] {
      for (int piece = 1; piece <= kPieces; ++piece, std::this_thread::yield()) feed->push("#", piece == kPieces);
    });
    if (i % 3 == 0) clients.pop_back();
  }
  for (const Client& client : clients) EXPECT_EQ(std::ranges::count(client.read(kLastChunk), '#'), kPieces);
}

TEST_F(Sockets, CancelsASilentAnswerWhenItsClientLeaves) {
  for (const char* path : {"/stream", "/whole"}) {
    std::optional<Client> client(std::in_place, transport, post(path));
    const auto feed = fake.nextFeed();
    EXPECT_FALSE(feed->abandoned());
    client.reset();
    EXPECT_TRUE(feed->abandoned(FakeSite::kPatience)) << path;
  }
}

TEST_F(Sockets, ServesOthersWhileAClientDoesNotRead) {
  constexpr int kBytes = 8 << 20;
  const Client stalled(transport, post("/stream"));
  fake.nextFeed()->push(std::string(kBytes, '#'), true);
  EXPECT_THAT(Client(transport, post("/echo", "served")).read("served"), EndsWith("served"));
  EXPECT_EQ(std::ranges::count(stalled.read(kLastChunk), '#'), kBytes);
}

TEST_F(Sockets, DrainsByClosingIdleConnectionsAndFinishingAnswers) {
  const Client idle(transport, "");
  const Client busy(transport, post("/whole"));
  const auto feed = fake.nextFeed();
  const std::jthread stopping([&] { transport.drain(); });
  EXPECT_EQ(idle.read(), "");
  feed->push("finished", true);
  EXPECT_THAT(busy.read(), ::testing::AllOf(HasSubstr("Connection: close"), EndsWith("finished")));
}

class ImpatientSockets : public Sockets {
 protected:
  ImpatientSockets() : Sockets(0) {}
};

TEST_F(ImpatientSockets, CancelsWhatOutlastsTheDrain) {
  const Client busy(transport, post("/stream"));
  const auto feed = fake.nextFeed();
  transport.drain();
  EXPECT_TRUE(feed->abandoned());
  EXPECT_THAT(busy.read(), ::testing::Not(EndsWith(std::string(kLastChunk))));
}

}  // namespace
}  // namespace reprise::server
