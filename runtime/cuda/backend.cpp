#include "inlay/runtime/cuda/backend.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fmt/format.h>
#include <map>
#include <mutex>
#include <unistd.h>
#include <utility>

#include "inlay/runtime/cuda/context.h"
#include "inlay/runtime/cuda/module.h"
#include "inlay/runtime/cuda/stream.h"
#include "inlay/runtime/cuda/turn.h"
#include "inlay/runtime/device/fault_board.h"

namespace inlay::detail::cuda {
namespace {

// The driver reads this variable when it starts, and has no call that tells the result.
int configured_hardware_queues() {
  const char* setting = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  const long queues = setting == nullptr ? 0 : std::strtol(setting, nullptr, 10);
  return queues < 1 ? 8 : static_cast<int>(std::min(queues, 32L));
}

// A green context has only some of the GPU's. A driver that cannot tell has no green contexts.
int count_sms(Gpu gpu, Handle context) {
  SmResource sms{};
  const auto get = driver().get_context_resource;
  const bool tells = get != nullptr && get(context, &sms, ResourceKind::sms) == Result::success;
  const int all = gpu.attribute(DeviceAttribute::sm_count);
  return tells && sms.count > 0 ? std::min(all, static_cast<int>(sms.count)) : all;
}

MapType map_type(DType dtype) {
  if (dtype == f16) return MapType::f16;
  if (dtype == bf16) return MapType::bf16;
  if (dtype == f32) return MapType::f32;
  if (dtype == i32) return MapType::i32;
  if (dtype == u32) return MapType::u32;
  if (dtype == i64) return MapType::i64;
  if (dtype == u64) return MapType::u64;
  return bit_width(dtype) == 16 ? MapType::u16 : MapType::u8;
}

MapSwizzle map_swizzle(int bytes) {
  constexpr std::array widths{0, 32, 64, 128};  // In the order of MapSwizzle.
  const auto* found = std::ranges::find(widths, bytes);
  if (found != widths.end()) return static_cast<MapSwizzle>(found - widths.begin());
  throw ArgumentError(fmt::format("a swizzle has 0, 32, 64 or 128 bytes, not {}", bytes));
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(Gpu gpu, Handle context)
      : gpu_(gpu),
        info_{.kind = DeviceKind::cuda,
              .name = gpu.name(),
              .ordinal = gpu.ordinal(),
              .sm_count = count_sms(gpu, context),
              .l2_bytes = gpu.attribute(DeviceAttribute::l2_bytes),
              .driver_version = driver_version()},
        context_(context) {}

  Context& context() { return context_; }
  const DeviceInfo& info() const override { return info_; }
  int hardware_queues() const override { return hardware_queues_; }

  const Gpu& gpu() const { return gpu_; }

  DeviceAddress allocate(size_t bytes) override {
    const ContextScope scope(context_);
    Pointer address = 0;
    allocate_by(*this, bytes, [&] { return driver().allocate(&address, bytes); });
    return address;
  }

  void free(DeviceAddress address) noexcept override {
    context_.retire([=] { driver().free(address); });
  }

  // The memory is the process's, so that it can still be read once the context or the driver is
  // gone.
  MappedMemory allocate_mapped(size_t bytes) override {
    const ContextScope scope(context_);
    const BesideCaptures beside_captures;
    std::unique_ptr<std::byte, decltype(&std::free)> memory(
        static_cast<std::byte*>(std::aligned_alloc(getpagesize(), bytes)), std::free);
    if (!memory) throw std::bad_alloc();
    std::memset(memory.get(), 0, bytes);
    check(driver().register_host(memory.get(), bytes, host_memory_portable | host_memory_mapped),
          "map host memory");
    std::byte* const host = memory.release();
    Pointer address = 0;
    check(driver().get_mapped_address(&address, host, 0), "map host memory");
    return {host, address};
  }

  void keep_until_idle(std::shared_ptr<const void> object) noexcept override {
    context_.retire([object = std::move(object)] {});
  }

  uint64_t reachable_bytes(DeviceAddress address, uint64_t wanted) const override {
    const ContextScope scope(context_);
    return cuda::reachable_bytes(info_.ordinal, address, wanted);
  }

  void synchronize() override { context_.wait_and_release(); }

  void write(DeviceAddress to, std::span<const std::byte> from) override {
    transfer([&] { return driver().write(to, from.data(), from.size()); });
  }

  void read(std::span<std::byte> to, DeviceAddress from) override {
    transfer([&] { return driver().read(to.data(), from, to.size()); });
  }

  void fill(DeviceAddress to, std::byte value, size_t bytes) override {
    transfer([&] { return driver().fill(to, std::to_integer<unsigned char>(value), bytes); });
  }

  // Waiting for the whole GPU would ruin any thread's capture.
  void zero_fresh(DeviceAddress to, size_t bytes) override {
    const ContextScope scope(context_);
    const BesideCaptures beside_captures;
    std::call_once(has_own_stream_, [&] {
      check(driver().create_stream(&own_stream_, stream_non_blocking), "create a stream");
    });
    check(driver().fill_async(to, 0, bytes, own_stream_), "clear memory");
    check(driver().synchronize_stream(own_stream_), "clear memory");
  }

  void read_after(BackendStream& stream, std::span<std::byte> to, DeviceAddress from) override {
    const ContextScope scope(context_);
    check(driver().read_async(to.data(), from, to.size(), stream.native_handle()),
          "read a kernel's status");
    stream.synchronize();
  }

  std::unique_ptr<BackendStream> create_stream() override { return cuda::create_stream(context_); }
  std::unique_ptr<Turn> create_turn() override { return cuda::create_turn(context_); }

  std::unique_ptr<BackendModule> load(std::shared_ptr<const CompiledKernel> kernel) override {
    const int64_t need = kernel->launch.shared_bytes;
    if (const int limit = gpu_.attribute(DeviceAttribute::max_shared_bytes); need > limit) {
      throw SharedMemoryError(fmt::format("{} needs {} bytes of shared memory and a block of {} "
                                          "has {}",
                                          kernel->name, need, info_.name, limit),
                              need, limit);
    }
    const BesideCaptures beside_captures;
    context_.bound_backlog();
    return std::make_unique<Module>(context_, *kernel, info_.sm_count);
  }

  void encode(TensorMap& map, const TensorMapDescription& description) override {
    static constexpr std::array<uint32_t, 5> element_strides{1, 1, 1, 1, 1};
    const ContextScope scope(context_);
    check(driver().encode_tensor_map(&map, map_type(description.dtype), description.rank,
                                     reinterpret_cast<void*>(description.base),
                                     description.sizes.data(), description.byte_strides.data(),
                                     description.box.data(), element_strides.data(),
                                     MapInterleave::none, map_swizzle(description.swizzle_bytes),
                                     MapPromotion::bytes_128, MapFill::zeros),
          "encode a tensor map");
  }

  void move_base(TensorMap& map, const TensorMapDescription& description) override {
    const ContextScope scope(context_);
    check(driver().move_tensor_map(&map, reinterpret_cast<void*>(description.base)),
          "move a tensor map");
  }

  std::string enable_peer_access(Backend& peer) override {
    if (&peer == this) return {};
    auto* other = dynamic_cast<CudaBackend*>(&peer);
    if (other == nullptr) throw DeviceError("a GPU and an emulated device cannot be peers");
    // Even without peer access, this GPU's streams copy from the other's memory.
    other->context_.add_user(context_);
    if (std::string obstacle = gpu_.obstacle_to(other->gpu_); !obstacle.empty()) return obstacle;
    const ContextScope scope(context_);
    const Result result = driver().enable_peer_access(other->context_.handle(), 0);
    if (result != Result::peer_access_already_enabled) {
      check(result,
            fmt::format("give GPU {} peer access to GPU {}", info_.ordinal, other->info_.ordinal));
    }
    return {};
  }

 private:
  void transfer(const auto& start) {
    const ContextScope scope(context_);
    context_.synchronize();
    check(start(), "transfer a buffer");
    // A write or a fill may return before it has landed, and our streams would not wait for it.
    check(driver().synchronize_stream(nullptr), "transfer a buffer");
  }

  Gpu gpu_;
  DeviceInfo info_;
  Context context_;
  std::once_flag has_own_stream_;
  Handle own_stream_ = nullptr;
  int hardware_queues_ = configured_hardware_queues();
};

CudaBackend& as_gpu(Backend& backend) {
  if (auto* gpu = dynamic_cast<CudaBackend*>(&backend)) return *gpu;
  throw ArgumentError(fmt::format("this needs a GPU, but the device is {}", backend.info().name));
}

std::mutex registry_mutex;
// By the context's id, since its address may be reused. `exit` leaves them alone
// (exit_handlers.cpp): static objects of the host program may still hold streams and modules.
std::map<unsigned long long, std::shared_ptr<Backend>> backends;

// A host that saw only its own synchronisation fail would not otherwise learn why.
void print_unheard_faults(int /*status*/, void* /*nothing*/) {
  const std::unique_lock lock(registry_mutex, std::try_to_lock);
  if (!lock) return;
  for (const auto& [id, backend] : backends) {
    const std::string message = backend ? backend->faults().unheard_message() : "";
    if (!message.empty()) std::fprintf(stderr, "inlay: a kernel failed: %s\n", message.c_str());
  }
}

}  // namespace

std::shared_ptr<Backend> backend_for(Gpu gpu, Handle context) {
  unsigned long long id = 0;
  check(driver().get_context_id(context, &id), "identify the GPU's context");
  const std::scoped_lock lock(registry_mutex);
  // exit_handlers.cpp would drop an `atexit`.
  if (backends.empty()) on_exit(print_unheard_faults, nullptr);
  std::shared_ptr<Backend>& backend = backends[id];
  if (!backend) backend = std::make_shared<CudaBackend>(gpu, context);
  return backend;
}

void check_all_devices() {
  const std::scoped_lock lock(registry_mutex);
  for (const auto& [id, backend] : backends) {
    if (backend) backend->faults().check();
  }
}

Context& context_of(Backend& backend) { return as_gpu(backend).context(); }

std::string identity_of(Backend& backend) { return as_gpu(backend).gpu().identity(); }

std::string obstacle_to(Backend& backend, const std::string& identity) {
  for (int ordinal = 0; ordinal < Gpu::count(); ++ordinal) {
    const Gpu peer(ordinal);
    if (peer.identity() == identity) return as_gpu(backend).gpu().obstacle_to(peer);
  }
  return "a process cannot see another rank's GPU; let CUDA_VISIBLE_DEVICES list them all";
}

void allocate_by(Backend& backend, size_t bytes, const std::function<Result()>& attempt) {
  Context& context = context_of(backend);
  const BesideCaptures beside_captures;
  context.bound_backlog();
  Result result = attempt();
  if (result == Result::out_of_memory) {
    context.wait_and_release();
    result = attempt();
  }
  if (result == Result::success) return;
  size_t available = 0;
  size_t total = 0;
  const bool known = driver().get_memory_info(&available, &total) == Result::success;
  if (!known || (result != Result::out_of_memory && bytes <= available)) {
    fail(result, fmt::format("allocate {} bytes", bytes));
  }
  throw OutOfMemoryError(fmt::format("cannot allocate {} bytes: {} has {} free", bytes,
                                     backend.info().name, available),
                         static_cast<int64_t>(bytes), static_cast<int64_t>(available));
}

}  // namespace inlay::detail::cuda
