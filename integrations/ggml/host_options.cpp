#include "integrations/ggml/host_options.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string_view>

namespace halmoe::ggml {
namespace {

using Words = std::initializer_list<std::string_view>;

bool is_among(std::string_view word, Words words) {
  return std::ranges::find(words, word) != words.end();
}

/// Calls `visit` with each argument as llama.cpp spells it, and the one that follows.
void for_each_option(std::span<const std::string> arguments, const auto& visit) {
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    std::string name = arguments[index];
    std::ranges::replace(name, '_', '-');
    visit(name, index + 1 < arguments.size() ? arguments[index + 1] : "");
  }
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::vector<std::string> command_line() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> arguments;
  for (std::string argument; std::getline(file, argument, '\0');) arguments.push_back(argument);
  return arguments;
}

bool offloads_products(std::span<const std::string> arguments) {
  std::string devices = variable("LLAMA_ARG_DEVICE");
  bool offloads = true;
  for_each_option(arguments, [&](const std::string& name, const std::string& value) {
    if (is_among(name, {"-dev", "--device"})) devices = value;
    if (name == "--op-offload") offloads = true;
    // llama-bench alone takes a value, which may be a list such as 0,1.
    if (is_among(name, {"-nopo", "--no-op-offload"}))
      offloads = value.starts_with('0') || value.starts_with("1,");
  });
  return offloads && devices != "none";
}

bool maps_weights(std::span<const std::string> arguments) {
  const auto is_off = [](const std::string& value) {
    return is_among(value, {"0", "0,1", "1,0", "off", "false", "disabled"});
  };
  std::string mode = variable("LLAMA_ARG_LOAD_MODE");
  // Older versions have two switches in place of a mode.
  bool maps = !is_off(variable("LLAMA_ARG_MMAP")) && variable("LLAMA_ARG_NO_MMAP").empty();
  bool is_direct = !variable("LLAMA_ARG_DIO").empty() && !is_off(variable("LLAMA_ARG_DIO"));
  for_each_option(arguments, [&](const std::string& name, const std::string& value) {
    if (is_among(name, {"-lm", "--load-mode"})) mode = value;
    if (is_among(name, {"-mmp", "--mmap", "--no-mmap"}))
      maps = name != "--no-mmap" && !is_off(value);
    if (is_among(name, {"-dio", "--direct-io", "-ndio", "--no-direct-io"}))
      is_direct = is_among(name, {"-dio", "--direct-io"}) && value != "0";
  });
  if (!mode.empty()) return is_among(mode, {"auto", "mmap", "mmap+mlock"});
  return maps && !is_direct && !arguments.empty() &&
         std::filesystem::path(arguments[0]).filename().string().starts_with("llama");
}

bool caches_experts(std::span<const std::string> arguments) {
  std::string mebibytes = variable("LLAMA_ARG_MOE_CACHE_MIB");
  for_each_option(arguments, [&](const std::string& name, const std::string& value) {
    if (name == "--moe-cache-mib") mebibytes = value;
  });
  return !is_among(mebibytes, {"", "0"});
}

}  // namespace halmoe::ggml
