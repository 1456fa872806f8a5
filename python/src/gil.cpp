// PyTorch aborts if the interpreter ends a thread that is freeing a tensor, as one that loops on
// halmoe's calls often is. So as the interpreter exits, daemon threads are held inside a call.

#include "python/src/gil.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "python/src/operation.h"

namespace halmoe::python {
namespace {

using namespace std::chrono_literals;

std::atomic<int> calling_threads{0};
std::atomic<bool> is_exiting{false};

/// A living thread that has called halmoe.
struct Caller {
  Caller() { ++calling_threads; }
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() { --calling_threads; }

  bool may_be_held = true;
};

Caller& this_caller() {
  thread_local Caller caller;
  return caller;
}

void hold_daemon_threads() {
  this_caller().may_be_held = false;
  if (torch() == nullptr || calling_threads == 1) return;
  is_exiting = true;
  const GilReleased gil;
  std::this_thread::sleep_for(50ms);  // For them to reach their next call.
}

const Bindings kBindings([](nb::module_& /*module*/) {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(hold_daemon_threads));
});

}  // namespace

void GilReleased::retake() {
  // Once, and not for good: a later exit handler may be waiting for this thread's work.
  if (Caller& caller = this_caller(); is_exiting && std::exchange(caller.may_be_held, false)) {
    std::this_thread::sleep_for(2s);
  }
  unless_exiting([&] { PyEval_RestoreThread(thread_); });
}

}  // namespace halmoe::python
