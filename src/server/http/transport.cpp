#include "server/http/transport.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <set>
#include <thread>
#include <tuple>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/log.h"
#include "base/system.h"
#include "base/utf8.h"
#include "server/http/session.h"

namespace reprise::server {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kTick(500);
constexpr int kWorkers = 3;
// Connections beyond the limit that are kept long enough to be told so.
constexpr int kSpareConnections = 32;
// The model's files, the disk cache and the like.
constexpr int kOtherFiles = 96;
// The kernel would let it grow to megabytes for a client that does not read.
constexpr int kSendBufferBytes = 128 << 10;

// Raises the limit on open files as far as needed and allowed.
int affordableConnections(int wanted) {
  constexpr rlim_t kOthers = kSpareConnections + kOtherFiles;
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::clamp<rlim_t>(wanted + kOthers, files.rlim_cur, files.rlim_max);
  if (setrlimit(RLIMIT_NOFILE, &files) != 0) getrlimit(RLIMIT_NOFILE, &files);
  if (files.rlim_cur >= wanted + kOthers) return wanted;
  const auto affordable = static_cast<int>(std::max(files.rlim_cur, kOthers + 1) - kOthers);
  logWarning("only {} files may be open, so --max-connections is {}. Raise `ulimit -n`.", files.rlim_cur, affordable);
  return affordable;
}

Tcp::endpoint resolve(asio::io_context& io, const ServerOptions& options) {
  std::string host = options.host;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  ErrorCode error;
  const auto found =
      Tcp::resolver(io).resolve(host, std::to_string(options.port), Tcp::resolver::numeric_service, error);
  if (error || found.empty()) {
    fail(ErrorKind::kInvalidInput, "--host \"{}\" is no address of this machine. Try 127.0.0.1.", printable(host));
  }
  // Where a name has both kinds, more clients reach the IPv4 one.
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return found.begin()->endpoint();
}

std::string authorityOf(const Tcp::endpoint& endpoint) {
  const std::string address = endpoint.address().to_string();
  return fmt::format("{}:{}", endpoint.address().is_v6() ? "[" + address + "]" : address, endpoint.port());
}

Tcp::acceptor listenOn(asio::io_context& io, const Tcp::endpoint& endpoint) {
  Tcp::acceptor acceptor(io);
  ErrorCode error;
  acceptor.open(endpoint.protocol(), error);
  if (!error) acceptor.set_option(Tcp::acceptor::reuse_address(true), error);
  if (!error) acceptor.bind(endpoint, error);
  if (!error) acceptor.listen(Tcp::acceptor::max_listen_connections, error);
  if (!error) return acceptor;
  const bool portsFault = error == asio::error::address_in_use || error == asio::error::access_denied;
  fail(ErrorKind::kIo, "cannot listen on {}: {}. {}", authorityOf(endpoint), lowerCase(error.message()),
       portsFault ? "Choose another --port, or 0 for a free one." : "Give --host an address of this machine.");
}

// Lets any thread wake the loop. Unlike posting a handler it allocates nothing, as the engine's steps must not.
class Doorbell {
 public:
  explicit Doorbell(asio::io_context& io) : reader_(io) {
    if (pipe2(ends_.data(), O_CLOEXEC | O_NONBLOCK) != 0)
      fail(ErrorKind::kIo, "cannot make a pipe. Raise `ulimit -n`.");
    reader_.assign(ends_[0]);
  }
  ~Doorbell() { ::close(ends_[1]); }
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;

  void ring() {
    if (!rung_.exchange(true)) std::ignore = ::write(ends_[1], "", 1);
  }

  void listen(const std::function<void()>& onRing) {
    reader_.async_read_some(asio::buffer(&byte_, 1), [this, onRing](const ErrorCode& error, size_t) {
      if (error || stopped_) return;
      std::ignore = rung_.exchange(false);
      onRing();
      if (!stopped_) listen(onRing);
    });
  }

  void stop() {
    stopped_ = true;
    reader_.cancel();
  }

 private:
  std::array<int, 2> ends_ = {};
  asio::posix::stream_descriptor reader_;
  std::atomic<bool> rung_ = false;
  bool stopped_ = false;
  char byte_ = 0;
};

struct Connection {
  Connection(Tcp::socket accepted, Commons& commons, bool admitted)
      : socket(std::move(accepted)), session(commons, admitted) {}

  Tcp::socket socket;
  Session session;
  bool awaitsInput = false;
  bool awaitsRoom = false;
};
using ConnectionPtr = std::shared_ptr<Connection>;

}  // namespace

class Transport::Loop {
 public:
  explicit Loop(const ServerOptions& options)
      : acceptor_(listenOn(io_, resolve(io_, options))),
        endpoint_(acceptor_.local_endpoint()),
        commons_{.options = options, .guard = Guard(options, endpoint_.address().is_loopback()), .ring = [this] {
                   doorbell_.ring();
                 }} {
    commons_.options.maxConnections = affordableConnections(options.maxConnections);
  }

  const Tcp::endpoint& endpoint() const { return endpoint_; }
  size_t connections() const { return connections_.size(); }

  void start(Site site) {
    commons_.site = std::move(site);
    accept();
    doorbell_.listen([this] { settleWhere([](const Session& session) { return session.woken(); }, answering_); });
    thread_ = std::thread([this] {
      // With no core to spare, each token's event would otherwise stall a whole step at its next barrier.
      wakeWithoutPreempting();
      io_.run();
    });
  }

  void drain() {
    if (!thread_.joinable()) return;
    asio::post(io_, [this] {
      commons_.draining = true;
      drainDeadline_ = Clock::now() + std::chrono::seconds(commons_.options.drainSeconds);
      acceptor_.close();
      tick();
    });
    thread_.join();
    workers_.join();
    bulkWorker_.join();
  }

 private:
  void accept() {
    accepting_ = true;
    acceptor_.async_accept([this](const ErrorCode& error, Tcp::socket socket) {
      accepting_ = false;
      if (commons_.draining) return;
      // After an error, such as having no file to spare, the next tick tries again.
      if (!error) {
        admit(std::move(socket));
        accept();
      }
      scheduleTick();
    });
  }

  void admit(Tcp::socket socket) {
    commons_.now = Clock::now();
    const int most = commons_.options.maxConnections;
    if (std::ssize(connections_) >= most) closeLongestIdle();
    if (std::ssize(connections_) >= most + kSpareConnections) return;
    ErrorCode error;
    socket.set_option(Tcp::no_delay(true), error);
    socket.set_option(Tcp::socket::send_buffer_size(kSendBufferBytes), error);
    socket.non_blocking(true, error);
    if (error) return;
    const auto connection = std::make_shared<Connection>(std::move(socket), commons_, std::ssize(connections_) < most);
    connections_.insert(connection);
    settle(connection);
  }

  void closeLongestIdle() {
    // One that has only just connected is about to speak.
    Session::Time oldest = commons_.now - std::chrono::seconds(1);
    ConnectionPtr chosen;
    for (const ConnectionPtr& connection : connections_) {
      if (const auto since = connection->session.idleSince(); since && *since < oldest) {
        std::tie(oldest, chosen) = std::tie(*since, connection);
      }
    }
    if (chosen) drop(chosen);
  }

  // Lets the session go on, and then waits for what it needs next.
  void settle(const ConnectionPtr& connection) {
    Session& session = connection->session;
    commons_.now = Clock::now();
    do {
      session.proceed();
    } while (!session.closed() && flush(connection));
    if (session.closed()) return drop(connection);

    if (auto call = session.takeCall()) startCall(connection, std::move(*call));
    if (session.idleSince()) answering_.erase(connection);
    ErrorCode ignored;
    if (session.hasSaidAll()) connection->socket.shutdown(Tcp::socket::shutdown_send, ignored);
    if (!session.wantsInput() || std::exchange(connection->awaitsInput, true)) return;
    // Waiting takes no buffer, so an idle connection has none.
    connection->socket.async_wait(Tcp::socket::wait_read, [this, connection](const ErrorCode&) {
      connection->awaitsInput = false;
      if (!connection->session.closed()) receive(connection);
    });
  }

  void receive(const ConnectionPtr& connection) {
    ErrorCode error;
    const size_t count = connection->socket.read_some(asio::buffer(received_), error);
    commons_.now = Clock::now();
    if (!error) connection->session.receive({received_.data(), count});
    if (error && error != asio::error::would_block) connection->session.receiveEnd();
    settle(connection);
  }

  // True if there was output, and all of it went.
  bool flush(const ConnectionPtr& connection) {
    Session& session = connection->session;
    const std::string_view output = session.output();
    if (output.empty() || connection->awaitsRoom) return false;
    ErrorCode error;
    const size_t count = connection->socket.write_some(asio::buffer(output.data(), output.size()), error);
    if (count > 0) session.sent(count);
    if (count == output.size()) return true;
    if (error && error != asio::error::would_block) {
      session.close();
      return false;
    }
    connection->awaitsRoom = true;
    connection->socket.async_wait(Tcp::socket::wait_write, [this, connection](const ErrorCode&) {
      connection->awaitsRoom = false;
      if (!connection->session.closed()) settle(connection);
    });
    return false;
  }

  void startCall(const ConnectionPtr& connection, Session::Call call) {
    answering_.insert(connection);
    // Parsing takes many times a body's size, so large ones take turns, and delay no small one.
    const bool bulky = call.bodyBytes > commons_.options.maxBodyBytes / 16;
    auto work = [this, connection = ConnectionPtr(connection), run = std::move(call.run), bulky,
                 keepRunning = asio::make_work_guard(io_)]() mutable {
      Outcome outcome = std::exchange(run, nullptr)();
      // A session ends on the loop's thread, so this one keeps no reference.
      asio::post(io_, [this, connection = std::move(connection), outcome = std::move(outcome)]() mutable {
        commons_.now = Clock::now();
        connection->session.conclude(std::move(outcome));
        settle(connection);
      });
      if (bulky) trimHeap();
    };
    asio::post(bulky ? bulkWorker_ : workers_, std::move(work));
  }

  void drop(const ConnectionPtr& connection) {
    connection->session.close();
    ErrorCode ignored;
    connection->socket.close(ignored);
    answering_.erase(connection);
    connections_.erase(connection);
    stopIfDrained();
  }

  template <class Wanted>
  void settleWhere(const Wanted& wanted, const std::set<ConnectionPtr>& among) {
    // Settling may take a connection out of the set.
    for (auto next = among.begin(); next != among.end();) {
      const ConnectionPtr connection = *next++;
      if (wanted(connection->session)) settle(connection);
    }
  }

  // One timer serves every limit on time, and it rests while there is no connection.
  void scheduleTick() {
    if (std::exchange(ticking_, true)) return;
    timer_.expires_after(kTick);
    timer_.async_wait([this](const ErrorCode&) {
      ticking_ = false;
      tick();
    });
  }

  void tick() {
    if (!accepting_ && !commons_.draining) accept();
    if (commons_.draining && Clock::now() > drainDeadline_ && !connections_.empty()) {
      logWarning("the time to drain is over, and cuts off {} of the requests. See --drain-timeout.", answering_.size());
      for (const ConnectionPtr& connection : connections_) connection->session.close();
    }
    settleWhere([](const Session&) { return true; }, connections_);
    if (!connections_.empty()) scheduleTick();
    stopIfDrained();
  }

  // The loop then runs out of work, once the calls under way have ended.
  void stopIfDrained() {
    if (!commons_.draining || !connections_.empty()) return;
    doorbell_.stop();
    timer_.cancel();
  }

  asio::io_context io_{1};
  Tcp::acceptor acceptor_;
  const Tcp::endpoint endpoint_;
  Doorbell doorbell_{io_};
  asio::steady_timer timer_{io_};
  Commons commons_;
  std::set<ConnectionPtr> connections_;
  std::set<ConnectionPtr> answering_;  // those of them that may be woken
  std::array<char, 64 << 10> received_;
  bool accepting_ = false;
  bool ticking_ = false;
  Clock::time_point drainDeadline_;
  asio::thread_pool workers_{kWorkers};
  asio::thread_pool bulkWorker_{1};
  std::thread thread_;
};

Transport::Transport(const ServerOptions& options) : loop_(std::make_unique<Loop>(options)) {}
Transport::~Transport() { drain(); }

std::string Transport::url() const { return "http://" + authorityOf(loop_->endpoint()); }
bool Transport::isLoopback() const { return loop_->endpoint().address().is_loopback(); }
void Transport::start(Site site) { loop_->start(std::move(site)); }
void Transport::drain() { loop_->drain(); }
size_t Transport::connections() const { return loop_->connections(); }

}  // namespace reprise::server
