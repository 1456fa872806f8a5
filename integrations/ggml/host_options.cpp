#include "integrations/ggml/host_options.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace halmoe::ggml {

std::vector<std::string> command_line() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> arguments;
  for (std::string argument; std::getline(file, argument, '\0');) arguments.push_back(argument);
  return arguments;
}

bool offloads_products(std::span<const std::string> arguments) {
  const char* variable = std::getenv("LLAMA_ARG_DEVICE");
  std::string devices = variable != nullptr ? variable : "";
  bool offloads = true;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    std::string name = arguments[index];
    std::ranges::replace(name, '_', '-');  // As llama.cpp does.
    const std::string value = index + 1 < arguments.size() ? arguments[index + 1] : "";
    if (name == "-dev" || name == "--device") devices = value;
    if (name == "--op-offload") offloads = true;
    // llama-bench alone takes a value, which may be a list such as 0,1.
    if (name == "-nopo" || name == "--no-op-offload")
      offloads = value.starts_with('0') || value.starts_with("1,");
  }
  return offloads && devices != "none";
}

}  // namespace halmoe::ggml
