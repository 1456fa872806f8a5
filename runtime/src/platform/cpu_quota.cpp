#include "runtime/src/platform/cpu_quota.h"

#include <algorithm>
#include <fstream>
#include <string>

namespace halmoe::internal::platform {
namespace {

using std::int64_t;

/// The quota that one cgroup sets, in either version's files. "max" and -1 mean none.
int64_t cpus_by_quota_in(const std::string& folder, int64_t most) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::min((quota - 1) / period + 1, most) : most;
}

}  // namespace

int64_t cpus_by_quota(int64_t most) {
  int64_t cpus = most;
  std::ifstream groups("/proc/self/cgroup");
  // Each line is number:controllers:path, and version 2 names no controller.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    const std::string root = "/sys/fs/cgroup/" + controllers;
    for (path += '/'; path.find('/') != std::string::npos;) {
      path.resize(path.rfind('/'));
      cpus = cpus_by_quota_in(root + path, cpus);
    }
  }
  return cpus;
}

}  // namespace halmoe::internal::platform
