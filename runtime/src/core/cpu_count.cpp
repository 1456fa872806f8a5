#include <charconv>
#include <cstdlib>
#include <fstream>
#include <string>

#include "runtime/src/core/affinity.h"
#include "runtime/src/core/checker.h"
#include "runtime/src/core/machine.h"

namespace halmoe::internal {
namespace {

/// The quota that one cgroup sets, in either version's files. "max" and -1 mean none.
int64_t cpus_by_quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? divide_up(quota, period) : kMaxThreads;
}

/// The tightest quota among this process's cgroups and their ancestors.
int64_t cpus_by_quota() {
  int64_t cpus = kMaxThreads;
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
      cpus = std::min(cpus, cpus_by_quota_in(root + path));
    }
  }
  return cpus;
}

}  // namespace

int default_num_threads() {
  const char* variable = std::getenv("HALMOE_NUM_THREADS");
  if (variable == nullptr || *variable == '\0') {
    return static_cast<int>(
        std::clamp<int64_t>(Affinity::of_this_thread().count(), 1, cpus_by_quota()));
  }
  const std::string_view text = variable;
  int threads = 0;
  const auto* end = std::from_chars(text.begin(), text.end(), threads).ptr;
  Checker("Context").require(end == text.end() && threads >= 1 && threads <= kMaxThreads,
                             "HALMOE_NUM_THREADS is '", text,
                             "', but must be a whole number from 1 to ", kMaxThreads);
  return threads;
}

}  // namespace halmoe::internal
