#include "runtime/src/platform/affinity.h"

#include <dlfcn.h>

#include <vector>

namespace halmoe::internal::platform {
namespace {

/// From GCC's OpenMP, if the program has loaded it. LLVM's pins a thread only once it is asked.
template <class Function>
Function* from_openmp(const char* name) {
  void* library = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* function = dlsym(library, name);
  dlclose(library);
  return reinterpret_cast<Function*>(function);
}

std::vector<int> cpus_of_openmp_places() {
  // Searching for a library that is not loaded reads the disk, so first see whether any is.
  if (dlsym(RTLD_DEFAULT, "omp_get_num_places") == nullptr) return {};
  auto* places = from_openmp<int()>("omp_get_num_places");
  auto* size_of_place = from_openmp<int(int)>("omp_get_place_num_procs");
  auto* read_place = from_openmp<void(int, int*)>("omp_get_place_proc_ids");
  std::vector<int> cpus;
  if (places == nullptr || size_of_place == nullptr || read_place == nullptr) return cpus;
  for (int place = 0; place < places(); ++place) {
    const std::size_t known = cpus.size();
    cpus.resize(known + size_of_place(place));
    read_place(place, cpus.data() + known);
  }
  return cpus;
}

}  // namespace

Affinity Affinity::of_this_thread() {
  Affinity allowed;
  sched_getaffinity(0, sizeof(allowed.cpus_), allowed.cpus_.data());
  for (const int cpu : cpus_of_openmp_places()) {
    CPU_SET_S(cpu, sizeof(allowed.cpus_), allowed.cpus_.data());
    allowed.has_places_ = true;
  }
  return allowed;
}

void Affinity::spread_this_thread() const {
  // If it fails, the thread is only slower.
  if (has_places_) sched_setaffinity(0, sizeof(cpus_), cpus_.data());
}

}  // namespace halmoe::internal::platform
