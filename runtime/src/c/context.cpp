#include <utility>

#include "runtime/src/c/boundary.h"

using namespace halmoe;
using namespace halmoe::c;

namespace {

/// It stays half empty if the host's is, which the Context then refuses.
Allocator allocator_of(const halmoe_allocator& host) {
  Allocator allocator;
  if (host.allocate != nullptr) allocator.allocate = std::bind_front(host.allocate, host.user);
  if (host.deallocate != nullptr)
    allocator.deallocate = std::bind_front(host.deallocate, host.user);
  return allocator;
}

ParallelFor parallel_for_of(halmoe_parallel_for host, void* user) {
  if (host == nullptr) return {};
  using Task = std::function<void(int)>;
  return [host, user](int count, const Task& task) {
    const auto run_task = [](void* closure, std::int32_t index) {
      (*static_cast<const Task*>(closure))(index);
    };
    host(user, count, run_task, const_cast<Task*>(&task));
  };
}

}  // namespace

// The library's names are whole string literals, so they end in a null.

const char* halmoe_version() {
  return version().data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
}

const char* halmoe_isa_name(halmoe_isa isa) {
  const auto known = static_cast<Isa>(isa > 0 && isa <= UINT8_MAX ? isa - 1 : UINT8_MAX);
  return name_of(known).data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
}

std::int32_t halmoe_isa_is_available(halmoe_isa isa) {
  std::int32_t is_available = 0;
  run("available_isas", [&](const Reader&) {
    for (const Isa available : available_isas()) {
      if (number_of<Isa>(available) == isa) is_available = 1;
    }
  });
  return is_available;
}

halmoe_status halmoe_context_create(const halmoe_context_options* options,
                                    halmoe_context** context) {
  return create("Context", context, [&](const Reader& read) {
    const auto given = read.options("options", options);
    if (!std::in_range<int>(given.num_threads)) read.fail("num_threads", "does not fit 32 bits");
    if (given.check < 0 || given.check > HALMOE_CHECK_ON) read.fail("check", "is unknown");
    return halmoe_context{
        Context({.num_threads = static_cast<int>(given.num_threads),
                 .parallel_for = parallel_for_of(given.parallel_for, given.parallel_for_user),
                 .allocator = allocator_of(given.allocator),
                 .max_isa = read.optional_choice<Isa>("max_isa", given.max_isa),
                 .cuda_stream = given.cuda_stream,
                 .cuda_allocator = allocator_of(given.cuda_allocator),
                 .check = read.optional_choice<bool>("check", given.check)})};
  });
}

void halmoe_context_destroy(halmoe_context* context) {
  delete context;
}

std::int64_t halmoe_context_num_threads(const halmoe_context* context) {
  return context != nullptr ? context->object.num_threads() : 0;
}

halmoe_isa halmoe_context_isa(const halmoe_context* context) {
  return context != nullptr ? number_of<Isa>(context->object.isa()) : 0;
}

std::size_t halmoe_context_workspace_bytes(const halmoe_context* context) {
  return context != nullptr ? context->object.workspace_bytes() : 0;
}

halmoe_status halmoe_context_release_workspace(halmoe_context* context) {
  return run("Context", [&](const Reader& read) { read.context(context).release_workspace(); });
}

halmoe_status halmoe_context_set_cuda_stream(halmoe_context* context, void* stream) {
  return run("Context", [&](const Reader& read) { read.context(context).set_cuda_stream(stream); });
}
