// ggml calls the back end through C tables, so no exception may leave it.
#pragma once

#include <exception>
#include <new>

#include "ggml-impl.h"
#include "halmoe/error.h"

namespace halmoe::ggml {

/// Calls `work`. If that throws, it logs why `subject` failed, and returns ggml's status for it.
ggml_status guarded(const char* subject, const auto& work) noexcept {
  const auto report = [&](const char* reason, bool is_of_memory) {
    GGML_LOG_ERROR("halmoe: %s: %s\n", subject, reason);
    return is_of_memory ? GGML_STATUS_ALLOC_FAILED : GGML_STATUS_FAILED;
  };
  try {
    work();
    return GGML_STATUS_SUCCESS;
  } catch (const Error& error) {
    return report(error.what(), error.kind() == ErrorKind::memory);
  } catch (const std::bad_alloc&) {
    return report("out of memory", true);
  } catch (const std::exception& error) {
    return report(error.what(), false);
  }
}

}  // namespace halmoe::ggml
