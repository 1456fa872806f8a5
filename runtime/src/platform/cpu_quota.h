// How much processor time a container grants.
#pragma once

#include <cstdint>

namespace halmoe::internal::platform {

/// The tightest quota among this process's cgroups and their ancestors, in whole CPUs, and `most`
/// if that is less.
std::int64_t cpus_by_quota(std::int64_t most);

}  // namespace halmoe::internal::platform
