#include "base/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>
#include <sstream>
#include <thread>
#include <utility>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/system.h"

namespace reprise {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kPollMilliseconds = 5;
constexpr size_t kKeptErrorBytes = 4096;

void openPipe(Descriptor& readEnd, Descriptor& writeEnd) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail(ErrorKind::kIo, "cannot open a pipe: {}", std::strerror(errno));
  readEnd.reset(ends[0]);
  writeEnd.reset(ends[1]);
}

// Unlike a pipe it needs no feeding, so the program may read its inputs in any order.
void openInMemory(Descriptor& file, std::string_view bytes) {
  file.reset(memfd_create("input", MFD_CLOEXEC));
  if (!file || !writeAllAt(file.get(), bytesOfText(bytes), 0)) {
    fail(ErrorKind::kIo, "cannot hold a program's input: {}", std::strerror(errno));
  }
}

// A program that stops reading must not end this process by SIGPIPE, whose handler is not a library's to set.
ssize_t writeWithoutSignal(int descriptor, std::string_view bytes) {
  sigset_t pipeSignal;
  sigset_t before;
  sigemptyset(&pipeSignal);
  sigaddset(&pipeSignal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipeSignal, &before);
  const ssize_t count = write(descriptor, bytes.data(), bytes.size());
  const int error = errno;
  const timespec noWait{};
  sigtimedwait(&pipeSignal, nullptr, &noWait);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = error;
  return count;
}

// Returns an errno value. The program gets a process group of its own, so that a kill reaches its children too.
int spawn(const std::vector<std::string>& arguments, const std::array<Descriptor, 4>& streams, pid_t& process) {
  std::vector<char*> words;
  for (const std::string& argument : arguments) words.push_back(const_cast<char*>(argument.c_str()));
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const int count = streams.back() ? 4 : 3;
  for (int i = 0; i < count; ++i) posix_spawn_file_actions_adddup2(&actions, streams[i].get(), i);
  posix_spawn_file_actions_addclosefrom_np(&actions, count);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  const int error = posix_spawnp(&process, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

void readSome(Descriptor& from, std::string& into) {
  std::array<char, 65536> block;
  const ssize_t count = read(from.get(), block.data(), block.size());
  if (count > 0) {
    into.append(block.data(), count);
  } else if (count == 0 || errno != EINTR) {
    from.reset();
  }
}

std::string lastLine(std::string text) {
  text.erase(text.find_last_not_of(" \r\n") + 1);
  text.erase(0, text.find_last_of("\r\n") + 1);
  std::erase_if(text, [](char c) { return c < ' ' || c > '~'; });
  return text;
}

}  // namespace

class Subprocess::State {
 public:
  State(const std::vector<std::string>& arguments, SubprocessOptions options)
      : name_(arguments.at(0)), options_(std::move(options)) {
    std::array<Descriptor, 4> theirs;
    openPipe(theirs[0], input_);
    openPipe(output_, theirs[1]);
    openPipe(errors_, theirs[2]);
    if (!options_.secondInput.empty()) openInMemory(theirs[3], options_.secondInput);
    fcntl(input_.get(), F_SETFL, O_NONBLOCK);
    const int error = spawn(arguments, theirs, process_);
    if (error == ENOENT) fail(ErrorKind::kNotFound, "the program {} is not on PATH. Install it.", name_);
    if (error != 0) fail(ErrorKind::kIo, "cannot start {}: {}", name_, std::strerror(error));
  }

  ~State() {
    if (process_ == 0) return;
    kill(-process_, SIGKILL);
    while (waitpid(process_, nullptr, 0) < 0 && errno == EINTR) continue;
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  void write(std::string_view input) {
    lastCheck_ = Clock::now();
    while (!input.empty() && input_) exchange(input);
  }

  std::string takeOutput() { return std::exchange(written_, {}); }

  std::string finish() {
    lastCheck_ = Clock::now();
    input_.reset();
    for (std::string_view none; output_ || errors_;) exchange(none);
    // In a process that ignores SIGCHLD the status is lost, and the output has to speak for itself.
    int status = 0;
    while (process_ != 0 && waitpid(process_, &status, WNOHANG) == 0) {
      checkLimits();
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    process_ = 0;
    if (WIFSIGNALED(status)) fail(ErrorKind::kIo, "{} was ended by signal {}", name_, WTERMSIG(status));
    if (status != 0) fail(ErrorKind::kIo, "{} exited with {}: {}", name_, WEXITSTATUS(status), lastLine(complaints_));
    return std::move(written_);
  }

 private:
  // Reads while it writes, since a program whose output is not taken stops reading.
  void exchange(std::string_view& input) {
    std::array<pollfd, 3> ready = {
        {{input.empty() ? -1 : input_.get(), POLLOUT, 0}, {output_.get(), POLLIN, 0}, {errors_.get(), POLLIN, 0}}};
    poll(ready.data(), ready.size(), kPollMilliseconds);
    if (ready[0].revents != 0) {
      const ssize_t count = writeWithoutSignal(input_.get(), input);
      if (count >= 0) {
        input.remove_prefix(count);
      } else if (errno != EAGAIN && errno != EINTR) {
        input_.reset();
      }
    }
    if (ready[1].revents != 0) readSome(output_, written_);
    if (ready[2].revents != 0) readSome(errors_, complaints_);
    if (complaints_.size() > kKeptErrorBytes) complaints_.erase(0, complaints_.size() - kKeptErrorBytes);
    checkLimits();
  }

  void checkLimits() {
    const Clock::time_point now = Clock::now();
    waited_ += now - std::exchange(lastCheck_, now);
    if (options_.cancelled && options_.cancelled()) fail(ErrorKind::kIo, "{} was cancelled", name_);
    if (written_.size() > options_.maxOutputBytes) {
      fail(ErrorKind::kCapacity, "{} wrote more than its limit of {} bytes", name_, options_.maxOutputBytes);
    }
    if (waited_ > options_.timeLimit) {
      fail(ErrorKind::kCapacity, "{} ran beyond its limit of {:g} s", name_,
           std::chrono::duration<double>(options_.timeLimit).count());
    }
  }

  std::string name_;
  SubprocessOptions options_;
  pid_t process_ = 0;
  Descriptor input_;
  Descriptor output_;
  Descriptor errors_;
  std::string written_;
  std::string complaints_;
  Clock::time_point lastCheck_;
  Clock::duration waited_{};
};

bool hasProgram(std::string_view name) {
  std::istringstream folders(environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access((std::filesystem::path(folder) / name).c_str(), X_OK) == 0) return true;
  }
  return false;
}

Subprocess::Subprocess(const std::vector<std::string>& arguments, SubprocessOptions options)
    : state_(std::make_unique<State>(arguments, std::move(options))) {}

Subprocess::~Subprocess() = default;

void Subprocess::write(std::string_view input) { state_->write(input); }

std::string Subprocess::takeOutput() { return state_->takeOutput(); }

std::string Subprocess::finish() { return state_->finish(); }

std::string runProgram(const std::vector<std::string>& arguments, std::string_view input, SubprocessOptions options) {
  Subprocess program(arguments, std::move(options));
  program.write(input);
  return program.finish();
}

}  // namespace reprise
