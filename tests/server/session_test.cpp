#include "server/http/session.h"

#include <gmock/gmock.h>

#include <deque>
#include <random>
#include <vector>

#include "fake_site.h"

namespace reprise::server {
namespace {

using namespace std::chrono_literals;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

const std::string kChunkedHead = "POST /echo HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n";

// Plays the transport, with a clock of its own.
class Sessions : public ::testing::Test {
 protected:
  // Returns what the session has to say.
  static std::string talk(Session& session, std::string_view input = "") {
    session.receive(input);
    std::string said;
    while (true) {
      session.proceed();
      if (auto call = session.takeCall()) session.conclude(call->run());
      if (session.output().empty() && !(session.woken() && !session.closed())) return said;
      said += session.output();
      session.sent(session.output().size());
    }
  }

  std::string answerTo(std::string_view input) {
    Session session(commons, true);
    return talk(session, input);
  }

  FakeSite fake;
  const ServerOptions options{.maxBodyBytes = 256 << 10, .maxQueue = 1, .idleSeconds = 100, .slowSeconds = 10};
  Commons commons{options, Guard(options, true), fake.site(), [] {}};
};

TEST_F(Sessions, ReadsRequestsHoweverTheyAreCut) {
  const std::string input = post("/echo?beta=true", "first") + "\r\n" + kChunkedHead +
                            "3;note=1\r\nsec\r\n3\r\nond\r\n0\r\nHost: elsewhere\r\n\r\n" + post("/%65cho", "third");
  std::mt19937 random(1);
  for (size_t longest = 1; longest < 300; ++longest) {
    Session session(commons, true);
    std::string said;
    for (size_t at = 0, count = 0; at < input.size(); at += count) {
      count = 1 + random() % longest;
      said += talk(session, input.substr(at, count));
    }
    ASSERT_THAT(said,
                ::testing::MatchesRegex("HTTP/1.1 200.*\r\nfirstHTTP/1.1 200.*\r\nsecondHTTP/1.1 200.*\r\nthird"));
  }
}

TEST_F(Sessions, SurvivesDamagedRequests) {
  const std::string sound = post("/echo", "body") + kChunkedHead + "4\r\nbody\r\n0\r\n\r\n";
  std::mt19937 random(2);
  for (int round = 0; round < 3000; ++round) {
    std::string input = sound;
    for (int edit = 0; edit < 3; ++edit)
      input.replace(random() % input.size(), random() % 3, 1, "\r\n :;%0f\xff"[random() % 10]);
    Session session(commons, true);
    const size_t cut = random() % input.size();
    const std::string said = talk(session, input.substr(0, cut));
    ASSERT_THAT(said + talk(session, input.substr(cut)), Not(HasSubstr("HTTP/1.1 5"))) << input;
  }
  EXPECT_EQ(commons.heldBytes, 0);
}

TEST_F(Sessions, RefusesWhatItCannotFrame) {
  const std::string start = "POST /echo HTTP/1.1\r\nHost: localhost\r\n";
  std::string manyHeaders = start;
  for (int i = 0; i < kMaxHeaders; ++i) manyHeaders += "A: b\r\n";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\x16\x03\x01\x02", "400"},
      {"POST /echo HTTP/1.1\r\n\r\n", "400"},
      {start + "Content-Length: -1\r\n\r\n", "400"},
      {start + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", "400"},
      {start + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "400"},
      {start + "Transfer-Encoding: gzip\r\n\r\n", "400"},
      {kChunkedHead + "xyz\r\n", "400"},
      {start + "Content-Length: 262145\r\n\r\n", "413"},
      {kChunkedHead + "1\r\na\r\n40000\r\n", "413"},
      {kChunkedHead + "1\r\na\r\nfffffffffffffff\r\n", "413"},
      {start + "Content-Encoding: gzip\r\n\r\n", "415"},
      {start + "A: " + std::string(kMaxHeadBytes, 'b'), "431"},
      {kChunkedHead + "1;" + std::string(kMaxHeadBytes, 'b'), "431"},
      {manyHeaders + "\r\n", "431"},
  };
  for (const auto& [input, status] : cases) {
    const std::string said = answerTo(input);
    EXPECT_THAT(said, StartsWith("HTTP/1.1 " + status)) << input.substr(0, 100);
    EXPECT_THAT(said, HasSubstr("Connection: close"));
  }
}

TEST_F(Sessions, AnswersAHandlerThatThrows) {
  EXPECT_THAT(answerTo(post("/throw")), ::testing::AllOf(StartsWith("HTTP/1.1 500"), HasSubstr("out of luck")));
}

TEST_F(Sessions, ClosesAnIdleConnection) {
  Session session(commons, true);
  commons.now += 99s;
  EXPECT_THAT(talk(session, post("/echo")), StartsWith("HTTP/1.1 200"));
  commons.now += 99s;
  talk(session, "\r\n");
  EXPECT_FALSE(session.closed());
  commons.now += 2s;
  talk(session);
  EXPECT_TRUE(session.closed());
}

TEST_F(Sessions, RefusesATrickleButNotASlowLine) {
  const std::string input = post("/echo", std::string(200'000, 'a'));
  const auto answerAt = [&](size_t start, size_t bytesPerSecond) {
    Session session(commons, true);
    std::string said = talk(session, input.substr(0, start));
    for (size_t at = start; at < input.size() && said.empty(); at += bytesPerSecond, commons.now += 1s) {
      said = talk(session, input.substr(at, bytesPerSecond));
    }
    return said.substr(0, 12);
  };
  EXPECT_EQ(answerAt(0, 1), "HTTP/1.1 408");
  EXPECT_EQ(answerAt(100'000, 100), "HTTP/1.1 408");
  EXPECT_EQ(answerAt(0, 5000), "HTTP/1.1 200");
}

TEST_F(Sessions, SendsAStreamsHeadersAtOnceAndThenKeepsItAlive) {
  Session session(commons, true);
  EXPECT_THAT(talk(session, post("/stream")), ::testing::AllOf(HasSubstr("text/event-stream"), EndsWith("\r\n\r\n")));
  for (int i = 0; i < 100; ++i) {
    commons.now += 3s;
    ASSERT_EQ(talk(session), "3\r\n:\n\n\r\n");
  }
  fake.nextFeed()->push("data", true);
  EXPECT_EQ(talk(session), "4\r\ndata\r\n0\r\n\r\n");
}

TEST_F(Sessions, WaitsForAnUnstreamedAnswerAsLongAsItTakes) {
  Session session(commons, true);
  EXPECT_EQ(talk(session, post("/whole")), "");
  commons.now += 1h;
  EXPECT_EQ(talk(session), "");
  fake.nextFeed()->push("late", true);
  EXPECT_THAT(talk(session), EndsWith("\r\n\r\nlate"));
}

TEST_F(Sessions, DropsAClientThatStopsReading) {
  Session session(commons, true);
  talk(session, post("/stream"));
  const auto feed = fake.nextFeed();
  for (int i = 0; i < 5; ++i, commons.now += 9s) {
    feed->push("some text");
    session.proceed();
    session.sent(1);
  }
  EXPECT_EQ(session.output(), "me text\r\n") << "it takes nothing more from the answer while output waits";
  EXPECT_FALSE(feed->abandoned());
  commons.now += 2s;
  session.proceed();
  EXPECT_TRUE(session.closed());
  EXPECT_TRUE(feed->abandoned());
}

TEST_F(Sessions, BoundsTheBytesOfAllBodiesTogether) {
  const std::string input = post("/echo", std::string(250 << 10, 'a'));
  std::deque<Session> unfinished;
  for (int i = 0; i < 4; ++i)
    EXPECT_EQ(talk(unfinished.emplace_back(commons, true), input.substr(0, input.size() - 1)), "");
  EXPECT_THAT(answerTo(input), ::testing::AllOf(StartsWith("HTTP/1.1 429"), HasSubstr("Retry-After: ")));
  EXPECT_THAT(answerTo(post("/echo", "small")), EndsWith("small"));
  unfinished.pop_back();
  EXPECT_THAT(answerTo(input), StartsWith("HTTP/1.1 200"));
}

TEST_F(Sessions, CountsARequestUntilItsResponseIsRead) {
  const std::string input = post("/echo", std::string(250 << 10, 'a'));
  std::deque<Session> unread;
  for (int i = 0; i < 4; ++i) {
    Session& session = unread.emplace_back(commons, true);
    session.receive(input);
    session.proceed();
    session.conclude(session.takeCall().value().run());
  }
  EXPECT_THAT(answerTo(input), StartsWith("HTTP/1.1 429"));
  talk(unread.back());
  EXPECT_THAT(answerTo(input), StartsWith("HTTP/1.1 200"));
}

}  // namespace
}  // namespace reprise::server
