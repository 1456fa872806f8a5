// Drops one of Halide's warnings from the build's output.
#pragma once

#include <Halide.h>

#include <iostream>
#include <stdexcept>
#include <string_view>

namespace halmoe::generators {

/// The x86 baseline has no float16 conversion, and Halide warns of that for every kernel. Its
/// advice, to name a better target, is already taken: each kernel is built for AVX2 too.
class WarningFilter : public Halide::CompileTimeErrorReporter {
 public:
  WarningFilter() noexcept { Halide::set_custom_compile_time_error_reporter(this); }

  void warning(const char* message) override {
    if (std::string_view(message).find("float16 type operation is emulated") == std::string::npos) {
      std::cerr << message;
    }
  }

  [[noreturn]] void error(const char* message) override { throw std::runtime_error(message); }
};

inline WarningFilter warning_filter;

}  // namespace halmoe::generators
