// ggml does not tell a back end which devices llama.cpp uses, or how it loads a model, so it reads
// that from the options of llama.cpp's programs. A wrong guess costs only speed.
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

/// Whether the weights are known to be mapped from their file, as llama.cpp's own programs do by
/// default. Otherwise a GPU has them pinned, or may: another program chooses through the C API.
bool maps_weights(std::span<const std::string> arguments);

/// Whether llama.cpp keeps its own cache of experts on a GPU, which reads them in ggml's layout.
bool caches_experts(std::span<const std::string> arguments);

}  // namespace halmoe::ggml
