// Letting go of the GIL, and surviving an interpreter that exits meanwhile.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

namespace halmoe::python {

/// Returns `call()`, which may have to wait for the GIL.
///
/// Once the interpreter is exiting, Python before 3.14 ends such a thread by unwinding its stack.
/// That would run our destructors without the GIL, and then abort the process. So the thread sleeps
/// here until the process ends, as it does from 3.14 on.
auto unless_exiting(const auto& call) {
  try {
    return call();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    while (true) pause();
  }
}

class GilReleased {
 public:
  GilReleased() : thread_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() { retake(); }

 private:
  void retake();

  PyThreadState* thread_;
};

/// For code that the library calls back while the GIL is released.
class GilHeld {
 public:
  GilHeld() : state_(unless_exiting([] { return PyGILState_Ensure(); })) {}
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

}  // namespace halmoe::python
