#include "inlay/runtime/emulator/backend.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fmt/format.h>
#include <mutex>

#include "inlay/runtime/emulator/instructions/tma.h"
#include "inlay/runtime/emulator/machine/scheduler.h"

namespace inlay::emulator {
namespace {

constexpr int max_devices = 64;
constexpr int max_sms = 1024;
constexpr int64_t h100_l2_bytes = 50 << 20;

/// What a machine's devices, streams and modules share and keep alive.
struct Host {
  Host(int devices, Machine fresh) : machine(std::move(fresh)), scheduler(machine, devices) {}

  void wait_for(const StreamFilter& is_awaited) {
    scheduler.drain(is_awaited);
    if (machine.observer) machine.observer->wait_for(is_awaited);
    if (scheduler.idle()) kept.clear();
  }

  void note_write(DeviceAddress address, size_t bytes) const {
    if (machine.observer) machine.observer->write(address, bytes);
  }

  std::mutex mutex;
  Machine machine;
  Scheduler scheduler;
  std::vector<std::shared_ptr<const void>> kept;  ///< Until the machine is idle.
  std::atomic<uint32_t> streams = 0;
  uint64_t launches = 0;
};

void check_launch_shape(const Program& program) {
  const detail::LaunchRecipe& launch = program.kernel->launch;
  const auto check = [&](std::string_view what, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most) return;
    throw DeviceError(fmt::format(
        "cannot load `{}`: {} is {}, and has to be {}", program.kernel->name, what, value,
        least == most ? fmt::format("{}", most) : fmt::format("{} to {}", least, most)));
  };
  check("the thread count", launch.threads, 1, 1024);
  check("the cluster size", launch.cluster_size, 1, 16);
  check("the size of shared memory", launch.shared_bytes, 0, 232'448);
  if (const int most = program.max_threads) check("the thread count", launch.threads, 1, most);
  if (const int count = program.required_threads) {
    check("the thread count", launch.threads, count, count);
  }
  if (const int size = program.required_cluster_size) {
    check("the cluster size", launch.cluster_size, size, size);
  }
}

class Module final : public detail::BackendModule {
 public:
  Module(std::shared_ptr<const CompiledKernel> kernel, int sm_count)
      : program_(std::make_shared<Program>(parse_program(std::move(kernel)))), sm_count_(sm_count) {
    check_launch_shape(*program_);
  }

  int64_t resident_blocks() const override {
    const detail::LaunchRecipe& launch = program_->kernel->launch;
    const int64_t ctas = sm_count_ * SmResources{}.capacity(SmResources::taken_by(launch));
    return ctas - ctas % launch.cluster_size;
  }

  std::string log() const override { return {}; }

  const std::shared_ptr<const Program>& program() const { return program_; }

 private:
  std::shared_ptr<const Program> program_;
  int sm_count_;
};

void check_launch(const Module& module, const detail::Launch& launch) {
  const Program& program = *module.program();
  const int cluster_size = program.kernel->launch.cluster_size;
  const auto refuse = [&](const std::string& reason) {
    throw DeviceError(fmt::format("cannot launch `{}`: {}", program.kernel->name, reason));
  };
  if (launch.blocks < 0 || launch.blocks > INT32_MAX || launch.blocks % cluster_size != 0) {
    refuse(fmt::format("the block count is {}, and has to be a multiple of {} up to {}",
                       launch.blocks, cluster_size, INT32_MAX));
  }
  if (launch.parameters.size() < program.parameter_bytes) {
    refuse(fmt::format("its parameters take {} bytes, and {} were given", program.parameter_bytes,
                       launch.parameters.size()));
  }
  if (launch.blocks > 0 && module.resident_blocks() == 0) {
    refuse(fmt::format(
        "the device has too few SMs for a cluster of {} blocks; give it more by sm_count, or "
        "by --sms",
        cluster_size));
  }
}

class Stream final : public detail::BackendStream {
 public:
  Stream(std::shared_ptr<Host> host, int device)
      : host_(std::move(host)), queue_(std::make_shared<WorkQueue>()) {
    queue_->device = device;
    queue_->stream = host_->streams++;
  }

  void launch(const detail::BackendModule& module, const detail::Launch& launch) override {
    const auto* emulated = dynamic_cast<const Module*>(&module);
    if (emulated == nullptr) throw DeviceError("an emulated device cannot launch a GPU's module");
    check_launch(*emulated, launch);
    auto grid = std::make_unique<Grid>(
        Grid{host_->machine, emulated->program(), queue_->device, launch.rank, launch.blocks});
    grid->parameters.assign(launch.parameters.begin(), launch.parameters.end());
    grid->memory = LaunchMemory::of(*grid->program->kernel, launch);
    const std::scoped_lock lock(host_->mutex);
    grid->number = ++host_->launches;
    host_->scheduler.enqueue(queue_, {.grid = std::move(grid)});
  }

  void copy(DeviceAddress to, DeviceAddress from, size_t bytes) override {
    if (bytes == 0) return;
    const std::scoped_lock lock(host_->mutex);
    std::byte* target = host_->machine.memory.find_for_copy(to, bytes);
    const std::byte* source = host_->machine.memory.find_for_copy(from, bytes);
    host_->scheduler.enqueue(queue_, {.copy = [=, &host = *host_] {
                               std::memmove(target, source, bytes);
                               host.note_write(to, bytes);
                             }});
  }

  void zero(DeviceAddress to, size_t bytes) override {
    const std::scoped_lock lock(host_->mutex);
    std::byte* target = host_->machine.memory.find_for_copy(to, bytes);
    host_->scheduler.enqueue(queue_, {.copy = [=, &host = *host_] {
                               std::memset(target, 0, bytes);
                               host.note_write(to, bytes);
                             }});
  }

  // Queues do not depend on each other, so the host waits in their place.
  void wait_for(BackendStream& other) override { other.synchronize(); }

  void wait_until(DeviceAddress /*counter*/, int64_t /*value*/) override {
    const std::scoped_lock lock(host_->mutex);
    host_->wait_for([&](uint32_t, int device) { return device == queue_->device; });
  }

  void synchronize() override {
    const std::scoped_lock lock(host_->mutex);
    try {
      host_->wait_for([&](uint32_t stream, int) { return stream == queue_->stream; });
    } catch (...) {
      queue_->dropped_by = nullptr;
      throw;
    }
    if (queue_->dropped_by) std::rethrow_exception(std::exchange(queue_->dropped_by, nullptr));
  }

  void* native_handle() const override { return nullptr; }
  uint32_t number() const { return queue_->stream; }

 private:
  std::shared_ptr<Host> host_;
  std::shared_ptr<WorkQueue> queue_;
};

// Here too the host waits in the stream's place.
class Turn final : public detail::Turn {
 public:
  explicit Turn(std::shared_ptr<Host> host) : host_(std::move(host)) {}

  void take(detail::BackendStream& stream, bool /*is_capturing*/) override {
    if (!last_ || last_ == static_cast<Stream&>(stream).number()) return;
    const std::scoped_lock lock(host_->mutex);
    host_->wait_for([&](uint32_t number, int) { return number == last_; });
  }
  void pass(detail::BackendStream& stream, bool /*is_capturing*/) override {
    last_ = static_cast<Stream&>(stream).number();
  }

 private:
  std::shared_ptr<Host> host_;
  std::optional<uint32_t> last_;
};

class EmulatedDevice final : public detail::Backend {
 public:
  EmulatedDevice(std::shared_ptr<Host> host, int ordinal)
      : host_(std::move(host)),
        info_{DeviceKind::emulator, "Hopper emulator", ordinal, host_->machine.options.sm_count,
              h100_l2_bytes} {}

  const DeviceInfo& info() const override { return info_; }

  DeviceAddress allocate(size_t bytes) override {
    const std::scoped_lock lock(host_->mutex);
    if (host_->machine.observer) host_->machine.observer->allocate(bytes);
    return host_->machine.memory.allocate(info_.ordinal, bytes);
  }

  void free(DeviceAddress address) noexcept override {
    const std::scoped_lock lock(host_->mutex);
    host_->machine.memory.release(address);
    if (host_->scheduler.idle()) host_->machine.memory.collect();
  }

  detail::MappedMemory allocate_mapped(size_t bytes) override {
    const DeviceAddress address = allocate(bytes);
    const std::scoped_lock lock(host_->mutex);
    std::byte* const start = host_->machine.memory.find_for_copy(address, bytes);
    std::memset(start, 0, bytes);
    host_->note_write(address, bytes);
    return {start, address};
  }

  void keep_until_idle(std::shared_ptr<const void> object) noexcept override {
    const std::scoped_lock lock(host_->mutex);
    if (!host_->scheduler.idle()) host_->kept.push_back(std::move(object));
  }

  uint64_t reachable_bytes(DeviceAddress address, uint64_t /*wanted*/) const override {
    const std::scoped_lock lock(host_->mutex);
    return host_->machine.memory.bytes_from(address);
  }

  void synchronize() override {
    transfer(0, 0, [](std::byte*) {});
  }

  void write(DeviceAddress to, std::span<const std::byte> from) override {
    transfer(to, from.size(), [&](std::byte* data) {
      std::copy(from.begin(), from.end(), data);
      host_->note_write(to, from.size());
    });
  }

  void read(std::span<std::byte> to, DeviceAddress from) override {
    transfer(from, to.size(), [&](std::byte* data) { std::copy_n(data, to.size(), to.begin()); });
  }

  void read_after(detail::BackendStream& stream, std::span<std::byte> to,
                  DeviceAddress from) override {
    stream.synchronize();
    const std::scoped_lock lock(host_->mutex);
    std::copy_n(host_->machine.memory.find_for_copy(from, to.size()), to.size(), to.begin());
  }

  void fill(DeviceAddress to, std::byte value, size_t bytes) override {
    transfer(to, bytes, [&](std::byte* data) {
      std::fill_n(data, bytes, value);
      host_->note_write(to, bytes);
    });
  }

  std::unique_ptr<detail::BackendStream> create_stream() override {
    return std::make_unique<Stream>(host_, info_.ordinal);
  }

  std::unique_ptr<detail::Turn> create_turn() override { return std::make_unique<Turn>(host_); }

  std::unique_ptr<detail::BackendModule> load(
      std::shared_ptr<const CompiledKernel> kernel) override {
    return std::make_unique<Module>(std::move(kernel), info_.sm_count);
  }

  void encode(detail::TensorMap& map, const detail::TensorMapDescription& description) override {
    map = encode_tensor_map(description);
  }

  std::string enable_peer_access(Backend& peer) override {
    const auto* other = dynamic_cast<const EmulatedDevice*>(&peer);
    if (other == nullptr || other->host_ != host_) {
      throw DeviceError("an emulated device can be a peer only of its own machine's devices");
    }
    const std::scoped_lock lock(host_->mutex);
    host_->machine.memory.enable_peer_access(info_.ordinal, other->info_.ordinal);
    return {};
  }

 private:
  void transfer(DeviceAddress address, size_t bytes, const auto& use) {
    const std::scoped_lock lock(host_->mutex);
    host_->wait_for([&](uint32_t, int device) { return device == info_.ordinal; });
    if (bytes != 0) use(host_->machine.memory.find_for_copy(address, bytes));
  }

  std::shared_ptr<Host> host_;
  DeviceInfo info_;
};

}  // namespace

std::vector<std::shared_ptr<detail::Backend>> open_machine(int devices, Machine machine) {
  if (devices < 1 || devices > max_devices) {
    throw ArgumentError(
        fmt::format("an emulated machine has 1 to {} devices, not {}", max_devices, devices));
  }
  if (const int sms = machine.options.sm_count; sms < 1 || sms > max_sms) {
    throw ArgumentError(fmt::format("an emulated device has 1 to {} SMs, not {}", max_sms, sms));
  }
  const auto host = std::make_shared<Host>(devices, std::move(machine));
  std::vector<std::shared_ptr<detail::Backend>> backends(devices);
  for (int i = 0; i < devices; ++i) backends[i] = std::make_shared<EmulatedDevice>(host, i);
  return backends;
}

}  // namespace inlay::emulator

std::vector<std::shared_ptr<inlay::detail::Backend>> inlay::detail::open_emulated_machine(
    int devices, const EmulatorOptions& options) {
  return emulator::open_machine(devices, {options});
}
