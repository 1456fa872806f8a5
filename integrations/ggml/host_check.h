// ggml's back-end API is private, and its version number does not change with every struct or
// enum. So before anything runs, the host's own functions are asked where things are.
#pragma once

namespace halmoe::ggml {

/// Throws unless `loader`, an address in the code that loads the back end, lies in the ggml that
/// the back end is bound to, and that ggml agrees with the headers of this build.
void check_host(const void* loader);

}  // namespace halmoe::ggml
