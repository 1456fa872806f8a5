// ggml does not tell a back end which devices llama.cpp uses, so it reads that from the options
// of llama.cpp's programs. A wrong guess costs speed, and changes no result.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace halmoe::ggml {

/// The process's arguments.
std::vector<std::string> command_line();

/// False under `--device none` or `--no-op-offload`, which leave a GPU registered but give it no
/// product whose weights are in host memory. It reads LLAMA_ARG_DEVICE too.
bool offloads_products(std::span<const std::string> arguments);

}  // namespace halmoe::ggml
