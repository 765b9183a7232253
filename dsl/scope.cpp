#include "inlay/dsl/scope.h"

#include <algorithm>
#include <fmt/format.h>

namespace inlay {

int64_t find_swizzle(int64_t minor_dim_bits, std::string_view what, Here here) {
  if (minor_dim_bits <= 0 || minor_dim_bits % 128 != 0) {
    throw KernelError(
        fmt::format("no swizzle fits {}: a row must be a positive multiple of 128 bits, not {}",
                    what.empty() ? "this buffer" : what, minor_dim_bits),
        {here.file_name(), static_cast<int>(here.line())});
  }
  return std::min<int64_t>((minor_dim_bits & -minor_dim_bits) / 8, 128);
}

detail::Builder Scope::builder(Here here) const {
  const detail::Builder builder(here);
  if (detail::current_region() != region_) {
    builder.fail("a scope allocates only directly in its body; open another run_scoped here");
  }
  return builder;
}

void Scope::on_exit(std::function<void()> closing) { closings_.push_back(std::move(closing)); }

Ref Scope::shared(std::string_view name, DType dtype, const Shape& shape,
                  const SharedOptions& options, Here here) {
  return {builder(here).allocate(detail::Storage::shared, name, dtype, shape, options.swizzle),
          dtype};
}

Barrier Scope::barrier(std::string_view name, int64_t arrivals, Here here) {
  return allocate_barriers(name, {}, arrivals, here);
}

Barrier Scope::barriers(std::string_view name, int64_t count, int64_t arrivals, Here here) {
  return allocate_barriers(name, {count}, arrivals, here);
}

Barrier Scope::allocate_barriers(std::string_view name, const Shape& shape, int64_t arrivals,
                                 Here here) {
  const detail::CalledFrom caller(here);
  const detail::Handle barriers = builder(here).allocate_barriers(name, shape, arrivals);
  return {barriers, Var(constant(u64, 0)), constant(i64, 0), shape.empty() ? 1 : shape.front()};
}

Ref Scope::accumulator(DType dtype, const Shape& shape, Here here) {
  if (dtype == u32) builder(here).fail("an accumulator of integers is i32, not u32");
  const Ref sums(
      builder(here).allocate(detail::Storage::accumulator, "accumulator", dtype, shape, 0), dtype);
  sums.store({0, here});
  return sums;
}

void run_scoped(const std::function<void(Scope&)>& body, Here here) {
  detail::Builder(here).scope([&] {
    Scope scope;
    body(scope);
    for (const std::function<void()>& closing : scope.closings_) closing();
  });
}

void promise_drained(const Ref& buffer, Here here) {
  detail::Builder(here).mark_drained(handle_of(buffer));
}

void promise_drained(const Barrier& barriers, Here here) {
  detail::Builder(here).mark_drained(handle_of(barriers));
}

}  // namespace inlay
