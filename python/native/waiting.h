#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>
#include <future>
#include <memory>
#include <thread>
#include <utility>

// Waiting while other threads run Python, and no longer than until Ctrl-C.
namespace reprise::python {

inline constexpr std::chrono::milliseconds kBetweenSignalChecks{50};

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (const abi::__forced_unwind&) {
      // An interpreter that is exiting ends its daemon threads by unwinding them, which from here would abort.
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_;
};

// A child of fork has none of the object's threads, so it must not wait for them to end.
template <class T, class... Arguments>
std::shared_ptr<T> makeForThisProcess(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [owner = getpid()](const T* object) {
            if (getpid() == owner) delete object;
          }};
}

// `ready` waits for up to kBetweenSignalChecks, without the GIL.
template <class Ready>
void waitUntil(const Ready& ready) {
  for (;;) {
    if (const WithoutGil others; ready()) return;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  }
}

// For a call that has no timeout. After Ctrl-C it goes on alone, so it must own all that it uses, and nothing of
// Python's.
template <class Call>
auto interruptibly(Call call) {
  // The call is destroyed before its result shows, so that a caller who then closes what it used is the last owner.
  auto promise = std::make_shared<std::promise<decltype(call())>>();
  auto result = promise->get_future();
  std::thread([promise, held = std::make_unique<Call>(std::move(call))]() mutable {
    try {
      auto value = (*held)();
      held.reset();
      promise->set_value(std::move(value));
    } catch (...) {
      held.reset();
      promise->set_exception(std::current_exception());
    }
  }).detach();
  waitUntil([&] { return result.wait_for(kBetweenSignalChecks) == std::future_status::ready; });
  return result.get();
}

}  // namespace reprise::python
